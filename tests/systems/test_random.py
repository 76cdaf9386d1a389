from lgpomdp.systems.random import make_random_problem


def test_random_problem_is_determined_by_its_seed():
    problem, repeated, other = map(make_random_problem, (47, 47, 23))
    assert problem.model == repeated.model != other.model
    assert (problem.data.y == repeated.data.y).all()
    assert problem.model.stable
