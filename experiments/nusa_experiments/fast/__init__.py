"""Fast paths: quicker ways to a detector's scores. Everything works without this package.

A fast path gives the answer of its reference implementation, within the tolerances of
docs/performance.md. Where it cannot, it returns nothing, and the reference runs.
"""
