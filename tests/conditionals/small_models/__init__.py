"""Small models that together cover every update and its edge cases.

Each row is (text, data, expected updates, expected counts).

- The data are weakly informative, so that importance sampling from the prior gives an accurate
  posterior sample.
- The expected updates map a variable or element to the features of its planned update, and "joint"
  to those of the joint update.
- The expected counts are the numbers of ratio checks in `ratios.CheckCounts`: (conditionals,
  marginalisations, gradient elements, formulas, skipped). If the engine derives less, the test
  fails instead of passing with nothing to check. For a new row, or after an intended change, copy
  them from the failure message. None excludes the model from the ratio checks.
"""

from small_models.continuous import CONTINUOUS
from small_models.discrete import DISCRETE
from small_models.edge_cases import EDGE_CASES
from small_models.exact import EXACT

MODELS = EXACT | DISCRETE | CONTINUOUS | EDGE_CASES
