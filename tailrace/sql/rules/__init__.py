"""Rewrites of a bound continuous query that keep its meaning.

They settle what the text leaves open, such as the order of ties, or bring the query to a shape that runs faster.
`rewriting` lists them in order.
"""
