"""The state of a recurrent layer, for all the sequences of one step."""

from collections.abc import Callable, Sequence

from ggml_cy._base.errors import DTypeError, ShapeError, StateError
from ggml_cy._core import Tensor, concatenate, get_rows, set_rows
from ggml_cy.arrays.creation import zeros
from ggml_cy.nn.states import RecurrentState


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else concatenate(parts)


class RecurrentCache:
    """What a layer with a `RecurrentState` is handed. The engine makes them, and for training there is `NoState`."""

    def __init__(self) -> None:
        raise StateError("a RecurrentCache comes from the engine; declare a RecurrentState in Network.layer_states")

    def scan(self, advance: Callable[..., tuple[Tensor, Sequence[Tensor]]], *inputs: Tensor) -> Tensor:
        """Run the recurrence over a step's tokens, and store the new states. The inputs and result are (tokens, ...).

        A step mixes sequences, so `advance(states, *inputs)` is called for each group of them that bring equally many
        tokens. Its states are (sequences, *shape) and its inputs (sequences, tokens, ...). It returns an output of
        shape (sequences, tokens, ...) and the states after the last token.
        """
        raise NotImplementedError


class NoState(RecurrentCache):
    """A recurrence over one whole sequence, which starts from zeros and keeps nothing: for training."""

    def __init__(self, state: RecurrentState) -> None:
        if not isinstance(state, RecurrentState):
            raise DTypeError(f"expected a layer's RecurrentState, got {type(state).__name__}")
        self.shapes = state.shapes

    def scan(self, advance: Callable[..., tuple[Tensor, Sequence[Tensor]]], *inputs: Tensor) -> Tensor:
        output, _ = advance([zeros((1, *shape)) for shape in self.shapes], *(x[None] for x in inputs))
        return output[0]


class SlotCache(RecurrentCache):
    """Each sequence reads one row of the variables and writes another, so a step that is cut short can be run again."""

    def __init__(
        self,
        state: RecurrentState,
        variables: Sequence[Tensor],
        sources: Tensor,
        targets: Tensor,
        groups: Sequence[tuple[int, int]],
    ) -> None:
        self.shapes, self.variables = state.shapes, variables
        self.sources, self.targets = sources, targets
        self.groups = groups  # (sequences, tokens of each)
        self.writes: list[Tensor] = []

    def scan(self, advance: Callable[..., tuple[Tensor, Sequence[Tensor]]], *inputs: Tensor) -> Tensor:
        if self.writes:
            raise StateError("a layer can scan its state only once in a step")
        old_rows = [get_rows(variable, self.sources) for variable in self.variables]
        outputs, new_rows = [], []
        first_sequence = first_token = 0
        for n_sequences, length in self.groups:
            sequences = slice(first_sequence, first_sequence + n_sequences)
            tokens = slice(first_token, first_token + n_sequences * length)
            first_sequence, first_token = sequences.stop, tokens.stop

            shapes = [(n_sequences, *shape) for shape in self.shapes]
            states = [rows[sequences].reshape(shape) for rows, shape in zip(old_rows, shapes, strict=True)]
            grouped = [x[tokens].reshape(n_sequences, length, *x.shape[1:]) for x in inputs]
            output, after = advance(states, *grouped)
            if (got := [state.shape for state in after]) != shapes:
                raise ShapeError(f"scan: expected new states of shapes {shapes}, got {got}")
            if output.shape[:2] != (n_sequences, length):
                raise ShapeError(f"scan: expected an output of ({n_sequences}, {length}, ...), got {output.shape}")
            outputs.append(output.reshape(n_sequences * length, *output.shape[2:]))
            new_rows.append([state.reshape(n_sequences, -1) for state in after])

        for variable, rows in zip(self.variables, zip(*new_rows, strict=True), strict=True):
            self.writes.append(set_rows(variable, self.targets, _joined(rows)))
        return _joined(outputs)
