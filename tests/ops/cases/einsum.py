from tests.ops.declare import floats, ints, op


def einsum(equation, *shapes):
    return op.Einsum([floats(*shape) for shape in shapes], equation=equation)


CASES = [
    einsum("ij->ji", [2, 3]),
    einsum("iij->j", [2, 2, 3]),
    einsum("i->ii", [3]),
    einsum("abc,cde->abde", [2, 3, 4], [4, 2, 3]),
    einsum("aecd,abcd->acbe", [2, 3, 2, 4], [2, 5, 2, 4]),
    einsum("...ij,j...->i...", [2, 1, 3, 4], [4, 5]),
    einsum("ab,c->ca", [2, 3], [4]),
    einsum("i,i->", [0], [0]),
    op.Einsum([ints(2, 3), ints(3)], equation="ij,j->i"),
    einsum("ij,jk->ik", [2, 1], [3, 2]),
    einsum("ij->k", [2, 2]),
    einsum("...j->j", [2, 2]),
    einsum("ij", [2, 2]),
]


def generate(rng):
    sizes = {label: rng.randint(0, 3) for label in "abcd"}
    terms = [rng.choices("abcd", k=rng.randint(0, 3)) for _ in range(rng.randint(1, 2))]
    used = sorted({label for term in terms for label in term})
    output = rng.sample(used, rng.randint(0, len(used)))
    shapes = [[*rng.choice([[], [1], [2], [2, 1]]), *map(sizes.get, term)] for term in terms]
    yield einsum(",".join("..." + "".join(term) for term in terms) + "->" + "".join(output) + "...", *shapes)
