"""A generated graph for the demo and the tests. Every name in it is invented."""

from itertools import product

import numpy as np

from ..errors import InputError
from ..graph.knowledge_graph import KnowledgeGraph

_GIVEN_NAMES = (
    "Ada Bo Cleo Dev Edda Finn Gus Hana Ivo Juno Kai Lena Milo Nia Otto Pia Quin Rosa Sami Tove"
)
_NAME_STEMS = (
    "Alder Birch Cedar Dun Elm Fern Glen Hazel Iron Juniper Kestrel Lark Moss North Oak Pine"
)
_COUNTRIES = "Arvonia Belmark Corvia Drumland Estava Fennland Galdor Hesperia Istrana Jorvia"
_INDUSTRIES = "baking shipping software textiles medicine mining music farming printing optics"


def synthetic_graph(people: int = 1200, seed: int = 0) -> KnowledgeGraph:
    """People, firms, cities and countries, with Zipf-distributed degrees and drawn splits.

    People mostly live where their firm is, share its field, know their colleagues, and have
    their city's citizenship and language. So held-out triples follow from the others.
    There are names for up to 1,920 `people`.
    """
    rng = np.random.default_rng(seed)

    def sample_name(names: list[str]) -> str:
        popularity = 1 / np.arange(2, len(names) + 2)
        return names[rng.choice(len(names), p=popularity / popularity.sum())]

    def add_noise(name: str, others: list[str]) -> str:
        return name if rng.random() < 0.9 else sample_name(others)

    def create_names(suffixes: str, separator: str = "") -> list[str]:
        names = [separator.join(pair) for pair in product(_NAME_STEMS.split(), suffixes.split())]
        return rng.permutation(names).tolist()

    countries, fields = _COUNTRIES.split(), _INDUSTRIES.split()
    languages = {country: country.rstrip("ai") + "ish" for country in countries}
    cities = create_names("ford haven mouth")
    city_countries = {city: sample_name(countries) for city in cities}
    firms = create_names("Works Labs Mills Group Guild Co Trading Studio", " ")
    firm_cities = {firm: sample_name(cities) for firm in firms}
    firm_fields = {firm: sample_name(fields) for firm in firms}
    triples = [(city, "city_in", country) for city, country in city_countries.items()]
    triples += [(firm, "based_in", city) for firm, city in firm_cities.items()]
    triples += [(firm, "industry", field) for firm, field in firm_fields.items()]

    surnames = create_names("son by well wood er man")
    names = [" ".join(pair) for pair in product(_GIVEN_NAMES.split(), surnames)]
    if not 1 <= people <= len(names):
        raise InputError(f"`people` must be from 1 to {len(names):,}, not {people!r}")
    staff: dict[str, list[str]] = {}
    for person in rng.choice(names, people, replace=False).tolist():
        firm = sample_name(firms)
        city, colleagues = add_noise(firm_cities[firm], cities), staff.setdefault(firm, [])
        country = add_noise(city_countries[city], countries)
        triples += [
            (person, "works_at", firm),
            (person, "lives_in", city),
            (person, "citizen_of", country),
            (person, "speaks", languages[country]),
            (person, "skilled_in", add_noise(firm_fields[firm], fields)),
        ]
        contacts = dict.fromkeys(sample_name(colleagues) for _ in range(2) if colleagues)
        triples += [(person, "knows", other) for other in contacts]
        colleagues.append(person)

    members = {
        "person": [person for colleagues in staff.values() for person in colleagues],
        "firm": firms,
        "city": cities,
        "country": countries,
        "field": fields,
        "language": list(languages.values()),
    }
    types = {name: node_type for node_type, names in members.items() for name in names}
    return KnowledgeGraph.from_triples(triples, types=types).split(seed=seed)
