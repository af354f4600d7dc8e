"""The kinds of reference function. Each knows its cases, its plans and its rounding error."""
