# Indexing by masks, and by several arrays at once.

cdef object mask_in(item):
    """The item as a NumPy array, if it is a mask. Its values decide the result's shape, so they must be known now."""
    if isinstance(item, Tensor):
        if item.dtype != "bool":
            return None
        if any([(<Tensor>leaf).kind != CONSTANT for leaf in Graph(item).leaves]):
            raise errors.UnsupportedError(
                "a mask as an index must be constant, as it decides the result's shape; otherwise use `where`")
        return item.numpy()
    array = checked_array(item) if is_index_array(item) else None
    return array if array is not None and array.dtype == np.bool_ else None


cdef list without_masks(Tensor t, list items):
    """Each mask becomes the indices of its True elements, with an array for each of its axes."""
    masks = [mask_in(item) for item in items]
    if all([mask is None for mask in masks]):
        return items
    widths = [int(item is not None and item is not Ellipsis) if mask is None else mask.ndim
              for item, mask in zip(items, masks)]
    expanded, axis = [], 0
    for item, mask, width in zip(items, masks, widths):
        if mask is not None and not (width and t.shape[axis:axis + width] == mask.shape):
            raise errors.BoundsError(f"a mask of shape {mask.shape} does not fit shape {t.shape} from axis {axis}")
        expanded += [item] if mask is None else list(mask.nonzero())
        axis += t.rank - builtins.sum(widths) if item is Ellipsis else width
    return expanded


cdef bint are_adjacent(index) except -1:
    """Whether the arrays and integers of an index are. An ellipsis parts them even if it stands for no axis."""
    items = index if isinstance(index, tuple) else (index,)
    picks = [i for i, item in enumerate(items) if not (item is None or item is Ellipsis or isinstance(item, slice))]
    return picks[-1] - picks[0] < len(picks)


cdef object checked_places(item, int64_t size):
    """From 0 to size - 1, in i64. An index that is out of range must not wrap into the next row."""
    if isinstance(item, Tensor):
        return take(_count_to(size), item)
    return index_operand(item, size).numpy() % (size or 1)


cdef Tensor indexed_by_arrays(Tensor t, list items, bint in_place):
    """The indexed axes become one, which is then looked up. Its result stays there or, as in NumPy, goes first."""
    axes = [i for i, item in enumerate(items) if item is not None and not isinstance(item, slice)]
    t = indexed(t, tuple([slice(None) if i in axes else item for i, item in enumerate(items)]))
    sizes = [t.shape[axis] for axis in axes]
    all_places = [checked_places(items[axis], size) for axis, size in zip(axes, sizes)]
    try:
        common_shape([places.shape for places in all_places])
    except errors.ShapeError as error:
        raise errors.BoundsError(f"the arrays of an index: {error}") from None
    flat = all_places[0]
    for places, size in zip(all_places[1:], sizes[1:]):
        flat = flat * size + places

    others = [axis for axis in range(t.rank) if axis not in axes]
    place = axes[0] if in_place else 0
    before, after = others[:place], others[place:]
    shape = (*[t.shape[axis] for axis in before], math.prod(sizes), *[t.shape[axis] for axis in after])
    return take(reshaped(permuted(t, before + axes + after), shape), flat, place)
