"""Generated code: `lowering` makes a program, `printers` its source, `kernel` loads it, and `schemes` step it."""
