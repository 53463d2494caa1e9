"""The user's request, checked against the table's columns."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from linreg_jax.data.expressions import (
    Expression,
    clean_name,
    date_part,
    find_column,
    known_column,
    known_variable,
    parse,
)
from linreg_jax.data.fragment import Header
from linreg_jax.data.messages import listed, option, quoted
from linreg_jax.data.options import Request
from linreg_jax.data.reader import Selection
from linreg_jax.data.schema import columns_of


class Roles:
    """What each variable is for: each column, and each part of a date such as month(sold)."""

    def __init__(self, request: Request, header: Header, keeps_gaps: bool) -> None:
        self.keeps_gaps = keeps_gaps
        columns, real = header.columns, set(header.columns)

        def variables(names: Iterable[str]) -> list[str]:
            return list(dict.fromkeys(known_variable(clean_name(n), columns) for n in names))

        self.targets = tuple(parse(text, columns) for text in request.targets)
        self.weights = None if request.weights is None else parse(request.weights, columns)
        self.keys = [known_column(clean_name(name), columns) for name in request.keys]
        _refuse_products(request.absorb, columns)
        self.absorbed = tuple(variables(request.absorb))
        self.baselines = {variables([name])[0]: level for name, level in request.baseline}
        categories = [*variables(request.categorical), *self.baselines, *self.absorbed]
        self.categorical = set(categories)
        self.chooses = request.features is None
        """Whether all other columns are candidates."""

        features = [parse(text, columns) for text in request.features or ()]
        outcomes, dropped = columns_of([*self.targets, self.weights]), set(variables(request.drop))
        named = dict.fromkeys([*outcomes, *columns_of(features), *categories])
        self.derived = {n: part for n in named if n not in real and (part := date_part(n))}
        self.dates = {source for _, source in self.derived.values()}
        """The columns of which parts are taken."""
        self.named = {*named, *self.dates}
        self.set_aside: list[str] = []
        """The columns that would be features, if they did not weigh or label the rows."""
        if self.chooses:
            in_weights = self.weights.columns if self.weights and not self.weights.is_column else ()
            others = {*columns_of(self.targets), *dropped, *self.absorbed}
            self.set_aside = [name for name in (*in_weights, *self.keys) if name not in others]
            spare = {*header.pandas_index, *header.constant, *self.dates} - self.categorical
            taken = {*outcomes, *spare, *self.absorbed, *self.keys}
            features = [
                Expression.of_column(c) for c in (*columns, *self.derived) if c not in taken
            ]
        self.features = [feature for feature in features if feature.name not in dropped]
        self.variables = list(
            dict.fromkeys([*columns_of(self.features), *outcomes, *self.absorbed])
        )

        self.formulas = {
            name: feature.name
            for feature in self.features
            for name in feature.columns
            if not feature.is_column and not (len(feature.columns) > 1 and feature.has_factor(name))
        }
        """For each variable that cannot be a category, a feature that does arithmetic on it."""
        self.amounts = {*outcomes, *self.formulas}
        required = {*map(self.source, outcomes), *self.keys}
        self.fillable = set(map(self.source, self.variables)) - required
        """The columns whose gaps need not cost a row."""
        self._check(features, {*outcomes, *dropped}, header)
        self.selection = self._selection(header)

    def _check(self, features: list[Expression], not_features: set[str], header: Header) -> None:
        for formula, count in Counter(e.formula for e in (*features, *self.targets)).items():
            if count > 1:
                raise ValueError(f"{formula} is named twice among the features and the target.")
        others = {*not_features, *self.formulas, *(f.name for f in features if f.is_column)}
        if both := [name for name in self.absorbed if name in others]:
            raise ValueError(
                f"{quoted(both[0])} is absorbed, so it cannot also be a feature, the target, the "
                "weights or dropped. Name it only once."
            )
        if unused := sorted(self.categorical - {*self.variables, *self.keys}):
            keyword = option("baseline" if unused[0] in self.baselines else "categorical")
            raise ValueError(
                f"{keyword} names {listed(unused)}, which the model does not use. Add it to "
                f"{option('features')} and not to {option('drop')}, or do not name it."
            )
        unfilled = sorted(set(header.unfilled) & set(self.variables))
        if unfilled and not self.keeps_gaps:
            raise ValueError(
                f"Over half the rows lack a value in the sparse {listed(unfilled, 3)}, whose fill "
                "value is NaN. If that stands for 0, pass frame.fillna(0)."
            )

    def _selection(self, header: Header) -> Selection:
        used = [self.source(name) for name in self.variables]
        in_products = columns_of([feature for feature in self.features if not feature.is_column])
        plain = (
            set(used) - self.amounts - self.categorical - self.dates - {*in_products, *self.keys}
        )
        sparse = plain & {
            n for n, has_gaps in header.sparse.items() if not (has_gaps and self.keeps_gaps)
        }
        return Selection(
            names=list(dict.fromkeys([*used, *self.keys])),
            categories=(self.categorical - self.dates) | (set(self.keys) - set(used)),
            sparse=[name for name in used if name in sparse],
            allowed=header.columns if self.chooses else None,
        )

    def source(self, variable: str) -> str:
        return self.derived[variable][1] if variable in self.derived else variable


def _refuse_products(absorbed: Iterable[str], columns: Sequence[str]) -> None:
    for name in absorbed:
        factors = [find_column(clean_name(part), columns) for part in re.split("[*:^]", name)]
        if len(factors) > 1 and all(factors) and not find_column(clean_name(name), columns):
            raise ValueError(
                f"{option('absorb')} takes columns, and {quoted(name)} is a product. Add a column "
                f"that joins their labels, or pass the product to {option('features')}."
            )
