"""Data that several of the small models use."""

NA = None
G = [1, 1, 2, 2, 2, 3]
X = [-1, -0.5, 0, 0.5, 1, 1.5]
Y = [0.3, -0.8, 1.1, 0.4, 0.9, 1.6]
COUNTS = [1, 0, 2, 3, 1, 2]
BITS = [0, 1, 0, 1, 1, 0]
WIDE = [1, 1, 2, 3, 3, 3, 4, 5, 5, 6, 7, 7, 8, 8]  # nine groups, of which the last is empty
WIDE_Y = [0.5, 1.2, -1, 0.2, 2, 1, -0.4, 0, 1.5, -2, 1, 0.7, -0.6, 0.1]
DESIGN = [[(i * k + i * i + k) % 7 / 3 - 1 for k in range(9)] for i in range(14)]
LINE = dict(adj=[2, 1, 3, 2, 4, 3], w=[1, 1, 2, 2, 1, 1], num=[1, 2, 2, 1])
R = [[2, 0.5], [0.5, 1]]
PAIRS = [[0.3, 0.8], [-0.9, -0.2], [0.5, -0.4]]
