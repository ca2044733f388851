"""Model-written tool results, each with right answers in several languages. The figure check was developed on these."""

# ruff: noqa: E501


def rows(columns, *values, **envelope):
    results = [dict(zip(columns.split(), row, strict=True)) for row in values]
    return {"handle": "r1", "totalResults": len(results), "results": results} | envelope


def query(sql, result):
    return {"name": "query_results", "args": {"sql": sql}, "result": result}


STAGES = query(
    "SELECT stage, count(*) AS deals, round(sum(amount), 2) AS total FROM deal GROUP BY 1 ORDER BY 3 DESC",
    rows(
        "stage deals total",
        ("lead", 43, 412_835.5),
        ("qualified", 27, 268_140),
        ("proposal", 19, 173_920.25),
        ("negotiation", 8, 96_475),
    ),
)
MONTHS = {
    "name": "render_chart",
    "args": {
        "sql": "SELECT month, sum(amount) AS won FROM deal GROUP BY month",
        "kind": "bar",
        "x": "month",
        "y": "won",
    },
    "result": {
        "shown": "chart",
        "fromRows": 6,
        "figures": {
            "won": {
                "2026-01": 84_310,
                "2026-02": 91_275,
                "2026-03": 127_460,
                "2026-04": 76_905,
                "2026-05": 103_580,
                "2026-06": 139_215,
            }
        },
    },
}
TICKETS = {
    "name": "list_ticket",
    "args": {"filter": {"status": "open"}, "perPage": 4},
    "result": rows(
        "_id number title priority createdAt",
        ("65f1a2b3c4d5e6f708192a3b", "TCK-4821", "Duo 2000 leaks at 9 bar", "urgent", "2026-06-03T09:14:00Z"),
        ("65f1a2b3c4d5e6f708192a3c", "TCK-4835", "Late delivery", "urgent", "2026-06-11T16:40:00Z"),
        ("65f1a2b3c4d5e6f708192a3d", "TCK-4860", "Wrong invoice", "normal", "2026-06-24T11:05:00Z"),
        ("65f1a2b3c4d5e6f708192a3e", "TCK-4872", "Grinder jams", "low", "2026-06-29T08:30:00Z"),
        totalResults=37,
    ),
}
INVOICE = {
    "name": "get_invoice",
    "args": {"id": "65f1a2b3c4d5e6f708192a40"},
    "result": {
        "_id": "65f1a2b3c4d5e6f708192a40",
        "number": "INV-2026-0142",
        "total": 12_486.9,
        "paid": 4_250,
        "taxRate": 0.19,
        "dueAt": "2026-06-15",
        "lines": [
            {"item": "House blend, 1 kg", "qty": 120, "price": 24.5},
            {"item": "Trio", "qty": 1, "price": 9_546.9},
        ],
    },
}
STAFF = query(
    "SELECT assignee, count(*) AS open, avg(hours) AS hours FROM ticket WHERE createdAt > now() - INTERVAL 90 DAY GROUP BY 1",
    rows(
        "assignee open hours",
        ("Maya", 31, 18.462),
        ("Oscar", 24, 26.08),
        ("Priya", 16, 12.75),
        ("Kofi", 9, 41.3),
        ("Lena", 5, 7.94),
    ),
)
REGIONS = query(
    "SELECT region, currency, sum(amount) AS revenue, sum(target) AS target FROM sale GROUP BY ALL",
    rows(
        "region currency revenue target",
        ("North", "EUR", 1_284_630.4, 1_500_000),
        ("South", "EUR", 947_215.75, 900_000),
        ("Tokyo", "JPY", 123_456_000, 140_000_000),
        ("Mumbai", "INR", 28_745_300, 25_000_000),
    ),
)
REPORT = {
    "name": "site_report",
    "args": {"days": 7},
    "result": "Week 26\nOrganic: 18,432 visits, 512 orders\nPaid: 7,615 visits, 284 orders\nEmail: 2,948 visits, 173 orders\nBounce rate 41.7%",
}
BILLING = {
    "name": "billing_summary",
    "args": {},
    "result": {
        "mrr_cents": 4_826_750,
        "churn": 0.0342,
        "rating": 4.36,
        "plans": {"basic": {"seats": 318}, "pro": {"seats": 146}},
    },
}

# A question, the calls that it led to, and right answers.
ANSWERS = [
    ("How does the pipeline look? Our target is 1.2 million.", [STAGES], [
        "The open pipeline is **$951,370.75** across 97 deals. Leads are the largest stage at $412,835.50 (43.4%).",
        "About $951k is open, which is $248.6k short of your $1.2M target, or 79% of it.",
        "1. **Lead**: 43 deals, $412.8k\n2. **Qualified**: 27 deals, $268.1k\n3. **Proposal**: 19 deals, $173.9k\n4. **Negotiation**: 8 deals, $96.5k",
        "| # | Stage | Deals | Total | Share |\n|---|---|---|---|---|\n| 1 | Lead | 43 | $412,836 | 43% |\n| 2 | Qualified | 27 | $268,140 | 28% |\n| 3 | Proposal | 19 | $173,920 | 18% |\n| 4 | Negotiation | 8 | $96,475 | 10% |\n| | **All** | 97 | $951,371 | 100% |",
        "Lead has 16 more deals than qualified, and is worth $144,695.50 more. The top 2 stages hold 71.6% of the value.",
        "Proposal and negotiation together make $270,395.25 from 27 deals. An average deal is worth roughly $9,800.",
        "There are 43 leads; the other 54 deals are in the other 3 stages, and worth $538.5k.",
        "Die Pipeline umfasst 97 Deals mit insgesamt 951.370,75 $. Auf Leads entfallen 43,4 % (rund 413 Tsd. $).",
        "Le pipeline s'élève à 951\u202f370,75 $ pour 97 affaires, dont 8 en négociation (96 475 $), au 1er juillet 2026.",
        "Die offenen Deals ergeben CHF 951’370.75, davon CHF 173’920.25 in der Offerte.",
        "パイプラインの合計は約95.1万ドル(97件)で、リードが43件、41万2,836ドルです。",
        "Всего открыто 97 сделок на 951,4 тыс. $; на лиды приходится 43 % суммы.",
        "إجمالي الصفقات ٩٧ بقيمة ٩٥١٬٣٧٠٫٧٥ دولار، منها ٤٣٫٤٪ في المرحلة الأولى.",
    ]),
    ("Chart what we won by month.", [MONTHS], [
        "You won **$622,745** in H1 2026. June was the best month at $139,215, up 34.4% on May.",
        "Revenue dipped to $76.9k in April, $50,555 below March, and averaged about $103,800 a month over the 6 months.",
        "Q1 brought $303,045 and Q2 $319,700, an increase of 5.5%.",
        "Months ranged over $77–139k. From January to June, revenue grew 65%, and June is 1.8× April.",
        "Im 1. Halbjahr 2026 waren es 622.745 €, im Juni allein 139.215 € (22,4 %). Stand: 30.06.2026, 14:30 Uhr.",
        "Del 1 de enero al 30 de junio se ganaron 622 745 US$. Marzo aportó 127,5 mil, un 20 % del total.",
        "2026年1月至6月共成交62.27万美元，其中6月最高，为139,215美元，比5月多35,635美元。",
        "상반기 수주액은 총 62만 2,745달러이며, 6월이 139,215달러로 가장 높았습니다.",
        "Haziran 139.215 $ ile toplamın %22,4'ünü oluşturdu; toplam yaklaşık 623 bin $.",
    ]),
    ("Which tickets are open?", [TICKETS], [
        "There are **37** open tickets. The oldest is TCK-4821, “Duo 2000 leaks at 9 bar”, from June 3 at 9:14 am.",
        "37 are open. Here are 4:\n- #4821 (3 June)\n- #4835 (June 11th)\n- ticket 4860 (6/24)\n- 4872 (2026-06-29)\n\nThe remaining 33 are in the table.",
        "Of the first 4 of 37 tickets, 2 are urgent. The oldest has waited 28 days. Call +1 555 010 0199 if it is pressing.",
        "Es sind 37 Tickets offen, das älteste vom 3. Juni (Nr. 4821), das neueste vom 29.06. um 8 Uhr.",
        "Otwartych jest 37 zgłoszeń, najstarsze z 3 czerwca 2026 r., zob. [TCK-4821](https://example.com/t/991?x=55).",
    ]),
    ("What is left to pay on invoice 142?", [INVOICE], [
        "INV-2026-0142 totals $12,486.90, of which $4,250 is paid. That leaves **$8,236.90**, due on 15 June and now 16 days overdue.",
        "$8,236.90 is outstanding (66%). It covers 120 bags of House blend, 1 kg at $24.50 ($2,940) and one Trio at $9,546.90, with 19% tax.",
        "Faltam R$ 8.236,90 de um total de R$ 12.486,90, com vencimento em 15/06/2026.",
        "Er staat nog € 8.236,90 open; 34% is betaald.",
    ]),
    ("Who has the most tickets?", [STAFF], [
        "Over the last 90 days Maya has the most, with 31 of 85 tickets (36%), 7 more than Oscar.",
        "Maya (31), Oscar (24) and Priya (16) hold 71 between them, or 83.5%. Kofi is slowest at 41.3 hours; Lena takes about 8.",
        "- Maya: 31 tickets, 18.5 h\n- Oscar: 24 tickets, 26.1 h\n- Priya: 16 tickets, 12.8 h\n- Kofi: 9 tickets, 41.3 h\n- Lena: 5 tickets, 7.9 h",
        "The 5 agents have 17 tickets each on average. The gap between first and last is 26.",
        "Maya har flest ärenden, 31 av 85, och löser dem på 18,5 timmar i snitt.",
        "Maya ha 31 ticket aperti, 22 in più di Kofi; in totale sono 85.",
    ]),
    ("Revenue by region against target?", [REGIONS], [
        "North made €1.28 million, €215,369.60 under its €1.5M target (85.6%). South beat its target by 5.2%.",
        "In euros the total is €2,231,846.15; Tokyo adds ¥123.5M and Mumbai ₹2,87,45,300.",
        "Mumbai brought ₹2.87 crore against a target of ₹2.5 crore, which is ₹37.45 lakh more.",
        "東京の売上は1億2,345万6,000円で、目標の1億4000万円に対して88.2%です。",
        "Nord liegt bei 1,28 Mio. €, Süd bei knapp 950.000 €.",
        "Le Nord atteint 1,3 M€ et le Sud 947 k€.",
    ]),
    ("How was the site last week?", [REPORT], [
        "In week 26 the site had 28,995 visits and 969 orders. Organic brought 18.4k of the visits (63.6%), and 41.7% bounced.",
        "Email converts best: 173 orders from 2,948 visits, or 5.9%. Organic had 228 more orders than paid.",
    ]),
    ("How is billing?", [BILLING], [
        "MRR is **$48,267.50** with 3.4% churn. You have 464 seats (318 basic, 146 pro), rated 4.4 out of 5.",
    ]),
    ("Give me the pipeline and the tickets.", [STAGES, STAFF, TICKETS], [
        "**Sales:** 97 deals, worth $0.95M.\n\n**Support:** 37 tickets are open, and Maya handled 31 in the period.",
    ]),
]  # fmt: skip
