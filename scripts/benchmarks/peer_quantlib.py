"""American options by QuantLib. Prints JSON.

`puts`: rows of S, t, sigma, r and the price, from its integral-equation engine at high precision.
`timings`: rows of an engine's name, its seconds for one price, and its prices.
"""

import itertools
import json
import sys
import time

import numpy as np
import QuantLib as ql

TODAY = ql.Settings.instance().evaluationDate = ql.Date(4, 1, 2027)
DAYS = ql.Actual360()


def create_curve(rate):
    return ql.YieldTermStructureHandle(ql.FlatForward(TODAY, rate, DAYS))


def create_process(spot, sigma, rate):
    volatility = ql.BlackConstantVol(TODAY, ql.NullCalendar(), sigma, DAYS)
    return ql.BlackScholesMertonProcess(
        ql.makeQuoteHandle(spot),
        create_curve(0.0),
        create_curve(rate),
        ql.BlackVolTermStructureHandle(volatility),
    )


def price_put(strike, days, engine):
    option = ql.VanillaOption(
        ql.PlainVanillaPayoff(ql.Option.Put, strike), ql.AmericanExercise(TODAY, TODAY + days)
    )
    option.setPricingEngine(engine)
    return option.NPV()


def list_put_prices():
    """The first 400 rows are for american_put's constants. Of the others, 400 are at corners."""
    rng, scheme = np.random.default_rng(0), ql.QdFpTanhSinhIterationScheme(20, 32, 1e-10)
    corners = itertools.product((0.15, 0.4), (0.02, 0.08))
    members = (
        [(0.2, 0.06)] * 400
        + [*corners] * 100
        + rng.uniform((0.15, 0.02), (0.4, 0.08), (400, 2)).tolist()
    )
    for index, (sigma, rate) in enumerate(members):
        spot, days = rng.uniform(20, 120 if index < 400 else 60), int(rng.integers(1, 361))
        engine = ql.QdFpAmericanEngine(create_process(spot, sigma, rate), scheme)
        yield spot, days / 360, sigma, rate, price_put(40, days, engine)


def create_heston_engine(spot, variance, grid):
    process = ql.HestonProcess(
        create_curve(0.1), create_curve(0.0), ql.makeQuoteHandle(spot), variance, 5, 0.16, 0.9, 0.1
    )
    return ql.FdHestonVanillaEngine(ql.HestonModel(process), *grid)


def measure_prices(name, strike, days, engines):
    start_time = time.process_time()
    prices = [price_put(strike, days, engine) for engine in engines]
    return name, (time.process_time() - start_time) / len(prices), prices


def list_timings():
    processes = [create_process(spot, 0.2, 0.06) for spot in (36, 38, 40, 42, 44)]
    engines = [ql.QdFpAmericanEngine(p, ql.QdFpAmericanEngine.accurateScheme()) for p in processes]
    yield measure_prices("american_put: integral equation", 40, 360, engines)
    engines = [ql.FdBlackScholesVanillaEngine(p, 12_000, 2000) for p in processes]
    yield measure_prices("american_put: finite differences, 12000 x 2000", 40, 360, engines)
    for grid in ((200, 100, 50), (800, 200, 50), (1600, 300, 50)):
        engines = [create_heston_engine(spot, 0.25, grid) for spot in (8, 10)]
        yield measure_prices(
            f"heston_put: finite differences, {' x '.join(map(str, grid))}", 10, 90, engines
        )


print(json.dumps(list({"puts": list_put_prices, "timings": list_timings}[sys.argv[1]]())))
