"""Write docs/api.md from the signatures and docstrings in the source."""

import ast
import inspect
import pkgutil
from collections.abc import Iterator
from pathlib import Path

OUTPUT_FILE = Path(__file__).parents[1] / "docs" / "api.md"
PUBLIC_NAMES = {
    "marl_support": ["train_team", "evaluate_team", "load_team", "UserError", "ConflictBenchEnv"],
    "marl_support.api": ["TrainingResult", "EvaluationResult"],
    "marl_support.policies.loaded_team": ["LoadedTeam"],
    "marl_support.envs.protocol": [
        *("Environment", "Observation", "Line", "Step", "render"),
        *("SystemPrompt", "RateDefinition", "Control", "Perturbation"),
    ],
    "marl_support.envs.http_schema": ["HttpSchema"],
    "marl_support.algorithms.base": ["Algorithm", "TokenBatch"],
    "marl_support.algorithms.group_relative": ["GroupRelativeAlgorithm"],
    "marl_support.analysis": [
        *("load", "Runs", "learning_curves", "compare_runs", "over_seeds"),
        *("compare", "Comparison", "write_comparison", "plot_comparison", "export_csv", "write_report"),
    ],
    "marl_support.training.desk": ["Desk"],
    "marl_support.records.run": ["RunFolder", "Summary", "Result", "Difference"],
    "marl_support.records.tree": ["Tree", "Node", "Branch", "Sample"],
    "marl_support.records.prompt": ["ChatPrompt"],
}


def format_stub(node: ast.stmt, indent: str = "") -> Iterator[str]:
    """The public declarations and docstrings under `node`, without function bodies."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() if is_public(node.name):
            body, node.body = node.body, [ast.Pass()]
            node.decorator_list = [one for one in node.decorator_list if isinstance(one, ast.Name)]
            yield from ["", *(indent + line for line in ast.unparse(node).splitlines()[:-1])]
            members = body if isinstance(node, ast.ClassDef) else body[:1]
            lines = [line for member in members for line in format_stub(member, indent + "    ")]
            yield from lines or [f"{indent}    ..."]
        case ast.AnnAssign(target=ast.Name(name)) if is_public(name):
            yield indent + ast.unparse(node)
        case ast.Expr(ast.Constant(str(docstring))):
            text = inspect.cleandoc(docstring)
            ending = "\n" if "\n" in text else ""
            yield from ((indent + line).rstrip() for line in f'"""{text}{ending}"""'.splitlines())


def is_public(name: str) -> bool:
    return not name.startswith("_") or name in ("__init__", "__new__", "__getitem__")


def build_reference() -> str:
    parts = ["# API reference", "`python scripts/write_api_reference.py` writes this page from the source."]
    for module, names in PUBLIC_NAMES.items():
        parts.append(f"## {module}")
        for name in names:
            (node,) = ast.parse(inspect.getsource(pkgutil.resolve_name(f"{module}:{name}"))).body
            stub = "\n".join(format_stub(node)).strip()
            parts += [f"### {name}", f"```py\n{stub}\n```"]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    OUTPUT_FILE.write_text(build_reference(), encoding="utf-8")
