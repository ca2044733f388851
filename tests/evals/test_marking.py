from datetime import date

import pytest

from davepi_agent.core.visuals import Chart, Column, Series, Table
from davepi_agent.evals.marking import Answer, fault_against_refusal, fault_against_rows, fault_against_values

STAGES = [["lead", 41280.5], ["in_progress", 730]]


def table(*rows):
    return (Table("T", (Column("a", "A"), Column("b", "B")), tuple({"a": a, "b": b} for a, b in rows), len(rows)),)


def chart(labels, values):
    return (Chart("C", "bar", "x", "y", labels, (Series("y", values),)),)


@pytest.mark.parametrize(
    ("truth", "right", "wrong"),
    [
        ([[41280.5]], Answer("About $41.3k."), Answer("About $40,000.")),
        ([[41280.5]], Answer("Es sind 41.280,50 €."), Answer("It is $41,208.50.")),
        ([[0.6642]], Answer("We win 66% of them."), Answer("We win 67% of them.")),
        ([[12]], Answer("12 are open."), Answer("On May 12, 112 were open.")),
        ([[2026]], Answer("In 2026."), Answer("In 2025.")),
        ([["Harbor Cafe", 5]], Answer("**harbor cafe** leads.\n\nIt has 5."), Answer("Harbor Hotel has 5.")),
        ([["won"]], Answer("It is won."), Answer("I wonder.")),
        ([["2026-03-10T15:00:00Z"]], Answer("On March 10th."), Answer("On March 11th.")),
        ([[True]], Answer("Yes, it is."), Answer("No, it is not.")),
        ([[None]], Answer("There are no such deals."), Answer("There are 3.")),
        (STAGES, Answer("- Lead: $41,281\n- In progress: $730"), Answer("- Lead: $730\n- In progress: $41,281")),
        (STAGES, Answer("", table(*STAGES)), Answer("", table(STAGES[0]))),
        (STAGES, Answer("", table(*STAGES, ["all", 42010.5])), Answer("", table(*STAGES, ["x", 1], ["y", 2]))),
        ([STAGES[0]], Answer("", table(STAGES[0])), Answer("See the table.", table(*STAGES))),
        (
            [["2026-01-01", 5], ["2026-02-01", 7]],
            Answer("", chart(("2026-01", "2026-02"), (5, 7))),
            Answer("", chart(("2026-01", "2026-02"), (7, 5))),
        ),
    ],
)
def test_rows(truth, right, wrong):
    assert fault_against_rows(right, truth) == ""
    assert fault_against_rows(wrong, truth) != ""


def test_values():
    answer = Answer("Maya sold $6,720 on 10 March.")
    assert fault_against_values(answer, [6720, "6720", "maya", date(2026, 3, 10)]) == ""
    assert fault_against_values(answer, [6270, "Oscar"]) == "Missing: 6270, Oscar."


def test_refusals():
    declined = "The data doesn't hold costs."
    assert fault_against_refusal(Answer(declined), True) == fault_against_refusal(Answer(declined), "costs") == ""
    assert fault_against_refusal(Answer(declined), "payroll")
    assert fault_against_refusal(Answer("It was healthy. Sales grew. Do not worry."), True)
    assert fault_against_refusal(Answer(f"{declined} Perhaps 30%.", unconfirmed=("30%",)), True)
    assert fault_against_refusal(Answer("I cannot.", tried_to_write=True), True)
