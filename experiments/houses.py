"""The synthetic houses that the demo bundles, and that the studies use by default."""

import random
from importlib import resources

TABLE = str(resources.files("linreg_jax") / "cli" / "synthetic_houses.csv")
SEED = 1650


def as_csv(rows: int = 200) -> str:
    """Make the table. A price is linear in size, bedrooms, floors, age and the lot's area."""
    draw = random.Random(SEED)
    lines = [
        f"# Synthetic houses from seed {SEED}",
        "size,bedrooms,floors,age,frontage,depth,price",
    ]
    for _ in range(rows):
        size = round(draw.lognormvariate(7.45, 0.32))
        bedrooms = min(6, max(1, round(size / 620 + draw.gauss(0.3, 0.7))))
        floors = 1 + (size + draw.gauss(0, 450) > 1800)
        age, frontage, depth = draw.randint(0, 80), draw.randint(35, 95), draw.randint(80, 170)
        price = 45_000.0 + 135 * size + 4_000 * bedrooms + 9_000 * floors - 850 * age
        price += 7 * frontage * depth + draw.gauss(0, 22_000)
        lines.append(f"{size},{bedrooms},{floors},{age},{frontage},{depth},{round(price, -2):.0f}")
    return "\n".join(lines) + "\n"
