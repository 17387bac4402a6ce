"""Generated code: `lowering` makes a program, `printers` its source, `kernel` loads that, and `schemes` step it."""
