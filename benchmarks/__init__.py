"""flowpost against hand-written Temporal code. docs/performance.md has the method and the figures."""
