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

// Code that is folded away would not be printed.
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((each) => (each.open = true)));

const form = document.getElementById("evaluate");

// The text as an ISO date and time, which sorts as it should, or undefined if it is none.
function isoDate(text) {
  const parts = /^(\d{4})-(\d\d?)-(\d\d?)(?:[T ]+(\d\d?):(\d\d)(:\d\d(?:\.\d+)?)? ?(Z|[+-]\d\d:?\d\d)?)?$/.exec(text);
  if (!parts) return undefined;
  const [, year, month, date, hour = "0", minute = "00", second = ":00", offset = ""] = parts;
  const day = `${year}-${month.padStart(2, "0")}-${date.padStart(2, "0")}`;
  const clock = `${day}T${hour.padStart(2, "0")}:${minute}${second}`;
  // Date.parse alone would take 30 February.
  return new Date(clock + "Z").toJSON()?.slice(0, 10) === day ? clock + offset : undefined;
}

// A field's value, whether it is unusable, and what to say about it.
function readField(field) {
  const { kind, levels, low, high } = field.dataset;
  if (levels) return { value: JSON.parse(levels)[field.selectedIndex] };
  const name = field.previousElementSibling.textContent;
  const text = field.value.trim().replace("−", "-");
  const dated = kind === "date";
  const read = dated ? isoDate : (typed) => (typed !== "" && Number.isFinite(Number(typed)) ? Number(typed) : undefined);
  const value = read(text);
  if (value === undefined) {
    return { bad: true, remark: `Type ${dated ? "a date such as 2024-03-01" : "a number such as 1.5"} for ${name}.` };
  }
  const beyond = low !== undefined && (value < read(low) || value > read(high));
  const [from, to] = [low, high].map((end) => (dated ? end : Number(Number(end).toPrecision(10))));
  return { value, remark: beyond && `The data's ${name} runs from ${from} to ${to}, so the fit is a guess here.` };
}

function showNumber(id, value) {
  document.getElementById(id).value = Number.isFinite(value) ? Number(value.toPrecision(12)) : "–";
}

function showAnswer() {
  const fields = [...form.querySelectorAll("input, select")].map(readField);
  const usable = !fields.some((field) => field.bad);
  const inputs = fields.map((field) => field.value);
  const value = usable ? predict(...inputs) : NaN;
  const remarks = fields.map((field) => field.remark).filter(Boolean);
  if (usable && !Number.isFinite(value)) remarks.unshift("The curve is undefined here.");
  if (usable && Math.abs(undetermined(...inputs)) > 1e-6) {
    remarks.unshift("The data do not determine the curve here, so this is only the value of the minimum-norm fit.");
  }
  showNumber("answer", value);
  if (natural) showNumber("natural", usable ? natural(...inputs) : NaN);
  document.getElementById("caution").textContent = remarks.join(" ");
}

if (form) {
  form.addEventListener("input", showAnswer);
  form.addEventListener("submit", (event) => event.preventDefault());
  // After Back, a browser may put earlier choices into the fields without an event.
  addEventListener("pageshow", () => setTimeout(showAnswer));
  showAnswer();
}
