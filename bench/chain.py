"""Times five element ops on 16M floats, as a plan, against NumPy, NumExpr and torch.compile."""

import argparse

from common import add_common_options, describe_machine, print_table, verdict
from ops import PEERS, measure, open_sides
from ops_cases import Case, Operand
from ops_table import Op

FORMULA = "((x * y + x) * y - x) * y"
COUNT = 1 << 24


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side, of three calls each")
    add_common_options(parser)
    options = parser.parse_args()
    options.milliseconds = 20
    print(describe_machine(options), end="\n\n", flush=True)

    operands = [Operand("signed", "f32", (COUNT,), seed) for seed in range(2)]
    ops = [
        Op("chain", f"numexpr.evaluate('{FORMULA}')", f"compiled('{FORMULA}')(x, y)"),
        Op("chain_into", FORMULA, None),
        Op("copy_into", "np.copyto(y, x) or y", "y.copy_(x)"),  # last, since it overwrites y
    ]
    with open_sides(("c", *PEERS), options) as sides:
        new, into, copy = (
            measure(Case(op, "f32", "line", None, operands), sides, options.rounds) for op in ops
        )

    peers = {"NumPy": into["numpy"], "NumExpr": new["numpy"], "torch.compile": new["torch"]}
    times = {"Treadle": new["c"], "Treadle, into an existing output": into["c"], **peers}
    times["The quickest side's copy"] = min(copy.values())
    print_table(["Side", "ms"], [[name, f"{seconds * 1000:.2f}"] for name, seconds in times.items()])
    print("Against the best peer:", verdict(min(peers.values()) / new["c"], at_least=2))
    # The chain moves three arrays, and a copy two.
    print("Share of copy bandwidth:", verdict(1.5 * min(copy.values()) / into["c"], at_least=0.7))


if __name__ == "__main__":
    main()
