"""The fault catalogue. Each example is the oracle's own report on the variant."""

import inspect
from collections.abc import Iterator
from typing import Any

import tdref
from docs.extension.page import Page, fenced, function_links
from tdref.oracle.families.base import Reference
from tdref.oracle.references import REFERENCES
from tdref.oracle.variants import VARIANTS, Variant

_ASKED = ("n", "legal", "debias", "network")  # Parameters that vary only if the subject takes them.


def faults(page: Page) -> Iterator[str]:
    def order(variant: Variant) -> list[bool]:
        """As the references are ordered: episode ends first, and losses last."""
        return [variant.name not in each.variants for each in REFERENCES.values()]

    for variant in sorted(VARIANTS.values(), key=order):
        references = references_of(variant)
        yield f"## {variant.name}"
        yield page.text(f"{variant.cause[0].upper()}{variant.cause[1:]}.")
        yield f"**Fix:** {page.text(variant.fix)}."
        if not references:
            yield "No formula shows this one. It is seen in [whole pipelines](/pipelines.md)."
            continue
        report = report_on(variant)
        case = (part for part in str(report).split("\n\n") if part.startswith("  "))
        title = f"The smallest case for tdref.{report.reference}"
        yield fenced(
            inspect.cleandoc("\n" + "\n\n".join(case)), f'{{ .text .no-copy title="{title}" }}'
        )
        applies = f"Applies to {function_links(each.function for each in references)}."
        yield from page.within('<div class="ties">', [applies])


def references_of(variant: Variant) -> list[Reference]:
    return [each for each in REFERENCES.values() if variant.name in each.variants]


def report_on(variant: Variant) -> tdref.Report:
    """What `check` says of a function that has this fault and no other."""
    reference = min(references_of(variant), key=lambda each: each.name != "gae")
    kind = reference.outputs[0]

    def subject(case: tdref.Case, network: Any = None, **_: Any) -> Any:
        outputs = reference.evaluate(variant.forms[0](reference.plan(case)))
        if len(reference.outputs) > 1:
            return tuple(outputs[name][:, 0] for name in reference.outputs)
        output = outputs[kind]
        if kind == "loss":  # A loss with that gradient, for each state and then each next state.
            gradient = output[:, :2].swapaxes(0, 1).reshape(-1, output.shape[-1]).T
            return (network.weight * network.weight.new_tensor(gradient)).sum()
        return output if kind == "table" else output[:, 0]

    names = ["case", *(name for name in _ASKED if name in reference.parameters)]
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    subject.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    try:
        tdref.check(subject, against=reference.function, max_steps=256)
    except tdref.Mismatch as mismatch:
        return mismatch.report
    raise AssertionError(f"{variant.name} passes as {reference.name}")
