"""Chain commands that take a transition matrix or a generator."""

import csv
import sys
from pathlib import Path
from typing import Annotated

import typer

from regime_service.cli import terminal
from regime_service.cli.chain import options, tables
from regime_service.cli.chain.options import InitialOption, MatrixReadOptionGroup, StatesOption
from regime_service.cli.options import JsonOption
from regime_service.cli.read import read_file_bytes
from regime_service.sources.files.options import ReadOptions, escape_spreadsheet_formula
from regimes.errors import RegimesError
lazy from regime_service.sources.files.matrices import MatrixFile, read_matrix
lazy from regimes import chains

MatrixFileArgument = Annotated[
    Path | None,
    typer.Argument(
        metavar="[FILE]", help="A matrix with one row per origin state: CSV, Excel or JSON; - for standard input."
    ),
]
InlineMatrixOption = Annotated[
    str | None, typer.Option(metavar="ROWS", help='The matrix, instead of a file, as in "0.9,0.1; 0.5,0.5".')
]
SeedOption = Annotated[int, typer.Option(help="The random seed.")]


def analyze_matrix(
    read_options: MatrixReadOptionGroup,
    file: MatrixFileArgument = None,
    matrix: InlineMatrixOption = None,
    states: StatesOption = None,
    initial: InitialOption = None,
    steps: Annotated[int | None, typer.Option(help="The horizon, in steps. 1 by default.")] = None,
    tolerance: Annotated[float, typer.Option(help="The total variation distance that defines the mixing time.")] = 0.25,
    json: JsonOption = False,
) -> None:
    """Compute the stationary distribution, classes, absorption, passage times and n-step distribution."""
    matrix_file = _load_matrix(file, matrix, states, read_options)
    chain = chains.MarkovChain(matrix_file.rows, matrix_file.states)
    initial_amounts = matrix_file.initial if initial is None else options.parse_initial(initial, chain.states)
    result = chains.analyze(chain, initial_amounts, matrix_file.steps if steps is None else steps, tolerance=tolerance)
    (terminal.print_json if json else tables.print_analysis)(result)


def simulate_paths(
    read_options: MatrixReadOptionGroup,
    file: MatrixFileArgument = None,
    matrix: InlineMatrixOption = None,
    states: StatesOption = None,
    initial: InitialOption = None,
    length: Annotated[int, typer.Option(help="The number of states in each path, including the first.")] = 100,
    paths: Annotated[int, typer.Option(help="The number of paths.")] = 1,
    seed: SeedOption = 0,
    json: JsonOption = False,
) -> None:
    """Print simulated paths as CSV of id, step and state. By default they start in the stationary distribution."""
    matrix_file = _load_matrix(file, matrix, states, read_options)
    chain = chains.MarkovChain(matrix_file.rows, matrix_file.states)
    initial_amounts = matrix_file.initial if initial is None else options.parse_initial(initial, chain.states)
    sampled_paths = chain.simulate(length, initial_amounts, paths=paths, seed=seed)
    if json:
        return terminal.print_json(
            {"paths": [[chain.states[state] for state in path] for path in sampled_paths.tolist()]}
        )
    names = [escape_spreadsheet_formula(state) for state in chain.states]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["id", "step", "state"])
    for path_id, path in enumerate(sampled_paths, 1):
        writer.writerows((path_id, step, names[state]) for step, state in enumerate(path.tolist()))


def analyze_continuous_chain(
    read_options: MatrixReadOptionGroup,
    file: MatrixFileArgument = None,
    matrix: InlineMatrixOption = None,
    states: StatesOption = None,
    initial: InitialOption = None,
    time: Annotated[float, typer.Option(help="The horizon t of P(t), in steps or the generator's unit.")] = 1,
    approximate: Annotated[
        bool, typer.Option("--approximate", help="Use an approximate generator if there is no exact one.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Compute the jump chain, holding times and P(t) of a generator. For a transition matrix, first find one."""
    matrix_file = _load_matrix(file, matrix, states, read_options)
    diagonal = [entry or 0 for index, row in enumerate(matrix_file.rows) for entry in row[index : index + 1]]
    embedding, result = None, None
    chain: chains.ContinuousChain | None
    if matrix_file.generator or min(diagonal, default=0) < 0:
        chain = chains.ContinuousChain(matrix_file.rows, matrix_file.states)
    else:
        embedding = chains.find_generator(chains.MarkovChain(matrix_file.rows, matrix_file.states))
        has_generator = embedding.exists or (approximate and embedding.approximation)
        chain = embedding.chain(approximate) if has_generator else None
    if chain:
        initial_amounts = matrix_file.initial if initial is None else options.parse_initial(initial, chain.states)
        result = chains.analyze_continuous(chain, initial_amounts, time)
    if json:
        return terminal.print_json({"embedding": embedding, "analysis": result})
    if embedding:
        terminal.print_lines(embedding.reason)
        if embedding.approximation:
            prefix = "The results below use" if approximate else "--approximate uses"
            terminal.print_lines(f"{prefix} a generator whose P(1) is within {embedding.error:.2g} of the matrix.")
    if result:
        tables.print_matrix("Generator", result.states, result.generator, tables.format_rate)
        tables.print_continuous(result)


def _load_matrix(
    file: Path | None, inline_matrix: str | None, states: str | None, read_options: ReadOptions
) -> MatrixFile:
    """Read the matrix from `file` or `inline_matrix`, and apply the state names of --states."""
    if (file is None) == (inline_matrix is None):
        raise RegimesError(
            'Specify either a FILE or --matrix "0.9,0.1; 0.5,0.5".',
            "invalid_matrix",
            reason="expected_one_matrix_source",
        )
    content = (
        read_file_bytes(file)
        if file
        else "\n".join(row.strip() for row in str(inline_matrix).split(";")).encode(errors="replace")
    )
    matrix_file, names = read_matrix(content, read_options), options.parse_names(states)
    if names and matrix_file.states and names != matrix_file.states and set(names) & set(matrix_file.states):
        raise RegimesError(
            f"The file already names its states: {', '.join(matrix_file.states[:12])}. Omit --states.",
            "invalid_states",
            reason="states_conflict_with_file",
            file_states=matrix_file.states,
        )
    return matrix_file.model_copy(update={"states": names or matrix_file.states})
