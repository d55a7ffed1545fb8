# Tensors of 5 to 8 axes. The core has four, so such a tensor is always contiguous, with its leading axes folded into
# one. An op regroups the axes into four or fewer, and what would be a view of a narrower tensor may be a copy.

cdef Tensor around_axis(Tensor t, int axis):
    """As (the axes before, that axis, the axes after). A last axis stays last, so that blocks stay whole."""
    shape = t.shape
    after = (math.prod(shape[axis + 1:]),) if axis + 1 < t.rank else ()
    return reshaped(t, (math.prod(shape[:axis]), shape[axis], *after))


cdef Tensor with_axis_resized(Tensor grouped, tuple shape, int axis):
    """Undoes `around_axis`, after an op that may have changed the size of the axis."""
    return reshaped(grouped, (*shape[:axis], grouped.shape[1], *shape[axis + 1:]))


cdef Tensor wide_permuted(Tensor t, list order):
    """Each run of axes that stay together moves forward in one exchange of two groups."""
    shape = t.shape
    wanted = [axis for axis in order if shape[axis] != 1]
    current, place = sorted(wanted), 0
    while place < len(wanted) and t.size:
        start = current.index(wanted[place])
        end = start + 1
        while end < len(current) and current[end] == wanted[place + end - start]:
            end += 1
        groups = [current[:place], current[place:start], current[start:end], current[end:]]
        if start > place:
            sizes = tuple([math.prod([shape[axis] for axis in group]) for group in groups])
            t = permuted(reshaped(t, sizes), [0, 2, 1, 3])
        current, place = groups[0] + groups[2] + groups[1] + groups[3], place + end - start
    return reshaped(t, tuple([shape[axis] for axis in order]))


cdef Tensor wide_stretched(Tensor t, tuple shape):
    own = [1] * (len(shape) - t.rank) + list(t.shape)
    for axis in reversed(range(len(shape))):
        if own[axis] != shape[axis]:
            before, after = math.prod(own[:axis]), math.prod(own[axis + 1:])
            t = stretched(reshaped(t, (before, 1, after)), shape_from((before, shape[axis], after)))
            own[axis] = shape[axis]
    return reshaped(t, shape)


cdef tuple common_shape(shapes):
    rank = builtins.max([len(shape) for shape in shapes], default=0)
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    sizes = [set(along) - {1} for along in zip(*padded)]
    if any([len(distinct) > 1 for distinct in sizes]):
        raise errors.ShapeError(f"shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
    return tuple([builtins.max(distinct, default=1) for distinct in sizes])


cdef list narrowed(list tensors, tuple shape):
    """Operands that broadcast to a wide shape, in at most four axes. Neighbours that broadcast alike become one."""
    cdef Tensor t
    padded = [(1,) * (len(shape) - t.rank) + t.shape for t in tensors]
    groups, last_pattern = [], None  # for each group of axes, its size in each operand
    for sizes, size in zip(zip(*padded), shape):
        pattern = [own == 1 for own in sizes]
        if size != 1 and pattern == last_pattern:
            groups[-1] = [so_far * own for so_far, own in zip(groups[-1], sizes)]
        elif size != 1:
            groups.append(sizes)
            last_pattern = pattern
    if len(groups) > 4:
        return [stretched(t, shape).flatten() for t in tensors]
    return [reshaped(t, tuple([group[i] for group in groups])) for i, t in enumerate(tensors)]


cdef Tensor wide_product(Tensor a, Tensor b):
    if b.rank <= 2:
        rows = matrix_product(reshaped(a, (math.prod(a.shape[:-1]), a.node.ne[0])), b)
        return reshaped(rows, a.shape[:-1] + rows.shape[1:])
    rows, batch = (1, *a.shape)[-2:], common_shape([a.shape[:-2], b.shape[:-2]])
    result_shape = batch + a.shape[-2:-1] + b.shape[-1:]
    left = reshaped(stretched(a, batch + rows), (math.prod(batch), *rows))
    right = reshaped(stretched(b, batch + b.shape[-2:]), (math.prod(batch), *b.shape[-2:]))
    return reshaped(matrix_product(left, right), result_shape)


cdef Tensor wide_indexed(Tensor t, list items):
    """By integers, slices and None, one axis at a time."""
    shape, axis = [], 0
    for item in items:
        if item is None:
            shape.append(1)
            continue
        if not (isinstance(item, slice) and item == slice(None)):
            part = indexed(around_axis(t, axis), (slice(None), item))
            size = part.shape[1] if isinstance(item, slice) else 1
            t = reshaped(part, (*t.shape[:axis], size, *t.shape[axis + 1:]))
        if isinstance(item, slice):
            shape.append(t.shape[axis])
        axis += 1
    return reshaped(t, shape_from(shape))
