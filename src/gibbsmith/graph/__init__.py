"""The graphical model: statements and data lowered to plates, addresses and factors."""
