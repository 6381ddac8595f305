"""Benchmarks. ``python -m benchmarks [NAME...]`` runs them and rewrites docs/benchmarks.md.

A benchmark is a module with a block on that page. As a script it ends with ``show(measure())``.
Its ``markdown(figures)`` draws the block from those figures as JSON gives them back, so with text
for keys. It may set ``PACKAGES``, the packages whose versions the block names.
"""
