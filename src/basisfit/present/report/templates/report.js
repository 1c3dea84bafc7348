for (const button of document.querySelectorAll("details button")) {
  button.addEventListener("click", async () => {
    const code = button.nextElementSibling;
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";  // The browser keeps its clipboard from this page.
    }
  });
}

const form = document.getElementById("evaluate");

function isDate(text) {
  const day = /^\d{4}-\d\d-\d\d(?=$|[T ]\d)/.exec(text)?.[0];
  // Date.parse alone would take 30 February.
  return Boolean(day) && new Date(day).toJSON()?.slice(0, 10) === day;
}

// A field's value, whether it is unusable, and what to say about it.
function readField(field) {
  const { kind, levels, low, high } = field.dataset;
  if (levels) return { value: JSON.parse(levels)[field.selectedIndex] };
  const name = field.previousElementSibling.textContent;
  const text = field.value.trim().replace("−", "-");
  const dated = kind === "date";
  if (dated ? !isDate(text) : text === "" || !Number.isFinite(Number(text))) {
    return { bad: true, remark: `Type ${dated ? "a date such as 2024-03-01" : "a number such as 1.5"} for ${name}.` };
  }
  const place = dated ? (iso) => iso.replace(" ", "T") + "0000-00-00T00:00:00".slice(iso.length) : Number;
  const beyond = low !== undefined && (place(text) < place(low) || place(text) > place(high));
  return {
    value: dated ? text : Number(text),
    remark: beyond && `The data's ${name} runs from ${low} to ${high}, so the fit is a guess here.`,
  };
}

function showAnswer() {
  const fields = [...form.querySelectorAll("input, select")].map(readField);
  const usable = !fields.some((field) => field.bad);
  const value = usable ? predict(...fields.map((field) => field.value)) : NaN;
  const remarks = fields.map((field) => field.remark).filter(Boolean);
  if (usable && !Number.isFinite(value)) remarks.unshift("The curve is undefined here.");
  document.getElementById("answer").value = Number.isFinite(value) ? Number(value.toPrecision(12)) : "–";
  document.getElementById("caution").textContent = remarks.join(" ");
}

if (form) {
  form.addEventListener("input", showAnswer);
  form.addEventListener("submit", (event) => event.preventDefault());
  showAnswer();
}
