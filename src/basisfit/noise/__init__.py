"""What is assumed of the residuals: the loss that weighs them, and how they covary."""
