"""Reads Python source without running it: what it imports, and what it does apart from its layout."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

# The tests of `if` statements whose bodies do not run when the file is imported.
_INACTIVE_TESTS = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")


class Import(NamedTuple):
    level: int  # the number of leading dots
    name: str  # for `from a import b` it is `a.b`, whose last part may be an attribute and not a module
    is_optional: bool  # in the body of a `try` statement
    is_active: bool  # it can run when the file is imported as a module


def list_imports(node: ast.AST, is_optional: bool = False, is_active: bool = True) -> Iterator[Import]:
    """Yield the import statements at any depth, and the `import_module` calls with a constant name."""
    match node:
        case ast.Import(names=aliases):
            yield from (Import(0, alias.name, is_optional, is_active) for alias in aliases)
        case ast.ImportFrom(module=module, names=aliases, level=level):
            names = (f"{module or ''}.{alias.name}".lstrip(".") for alias in aliases)
            yield from (Import(level, name, is_optional, is_active) for name in names)
        case ast.Call(
            func=ast.Name("import_module") | ast.Attribute(attr="import_module"),
            args=[ast.Constant(str(name))],
        ):
            yield Import(0, name, is_optional, is_active)
    for child in ast.iter_child_nodes(node):
        is_tried = isinstance(node, ast.Try) and child in node.body
        is_skipped = isinstance(node, ast.If) and _is_inactive(node) and child in node.body
        yield from list_imports(child, is_optional or is_tried, is_active and not is_skipped)


def normalise_source(source: str | bytes) -> str:
    """Return `source` without comments, docstrings, formatting and the blocks that an import skips."""
    return ast.unparse(_Normaliser().visit(ast.parse(source)))


def _is_inactive(statement: ast.If) -> bool:
    return ast.unparse(statement.test) in _INACTIVE_TESTS


class _Normaliser(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_Pass(self, node: ast.Pass) -> None:
        """A docstring may take the place of `pass`."""

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        return node.orelse if _is_inactive(node) else node
