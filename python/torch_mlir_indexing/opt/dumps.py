"""--mlir-print-ir-before, --mlir-print-ir-after and their kin, for a pass of ours."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from torch_mlir_indexing.opt.arguments import Flags
from torch_mlir_indexing.opt.diagnostics import DUMP_BANNER
from torch_mlir_indexing.opt.pass_options import spell_pass
from torch_mlir_indexing.opt.streams import Report
from torch_mlir_indexing.passes.options import Options


@dataclass
class Dumps:
    flags: Flags
    name: str
    options: Options
    top: Any  # The top-level operation.
    report: Report
    _before: str = ""
    _count: int = 0

    @property
    def _title(self) -> str:
        """As MLIR shows the class of a pass: `LowerIndexing`."""
        return self.name.partition("-")[2].title().replace("-", "")

    def before(self, operation: Any) -> None:
        if self.flags.is_on("mlir-print-ir-after-change"):
            self._before = operation.get_asm(print_generic_op_form=True)
        if self._selected("before"):
            self._dump(f"Before {self._title}", operation)

    def after(self, operation: Any, *, failed: bool) -> None:
        on_failure = self.flags.is_on("mlir-print-ir-after-failure")
        if failed and (on_failure or self._selected("after")):
            self._dump(f"After {self._title} Failed", operation)
        elif not failed and not on_failure and self._selected("after"):
            unchanged = self._before and self._before == operation.get_asm(
                print_generic_op_form=True
            )
            if not unchanged:
                self._dump(f"After {self._title}", operation)

    def _selected(self, when: str) -> bool:
        names = ",".join(self.flags.values(f"mlir-print-ir-{when}")).split(",")
        return self.name in names or self.flags.is_on(f"mlir-print-ir-{when}-all")

    def _dump(self, title: str, operation: Any) -> None:
        title = f"{title}: {spell_pass(self.options, self.name)}"
        attributes = operation.attributes
        symbol = attributes["sym_name"].value if "sym_name" in attributes else None
        if self.flags.is_on("mlir-print-ir-module-scope"):
            title += f" ('{operation.name}' operation{f': @{symbol}' if symbol else ''})"
            operation = self.top
        text = f"{DUMP_BANNER}{title} //----- //\n{self._print(operation)}\n\n"
        if folder := self.flags.value("mlir-print-ir-tree-dir"):
            stem = quote(symbol or "no-symbol-name", safe="")[:100]
            Path(folder).mkdir(parents=True, exist_ok=True)
            Path(folder, f"{self._count}_{stem}_{self.name}.mlir").write_text(text)
            self._count += 1
        else:
            self.report(text)

    def _print(self, operation: Any) -> str:
        def limit(name: str) -> int | None:
            value = self.flags.value(f"mlir-elide-{name}-if-larger")
            return int(value) if value and value.isdecimal() else None

        is_on = self.flags.is_on
        text: str = operation.get_asm(
            large_elements_limit=limit("elementsattrs"),
            large_resource_limit=limit("resource-strings"),
            enable_debug_info=is_on("mlir-print-debuginfo"),
            pretty_debug_info=is_on("mlir-pretty-debuginfo"),
            print_generic_op_form=is_on("mlir-print-op-generic"),
            use_local_scope=is_on("mlir-print-local-scope") or operation != self.top,
            use_name_loc_as_prefix=is_on("mlir-use-nameloc-as-prefix"),
            skip_regions=is_on("mlir-print-skip-regions"),
        )
        return text
