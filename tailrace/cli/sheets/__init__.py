"""Any input as a sheet: named columns of text, whose rows know their lines. `opening` is the way in.

What the text means is left to `proposal`.
"""
