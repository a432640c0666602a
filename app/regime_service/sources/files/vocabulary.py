"""Multilingual vocabulary of price files: column names, month and weekday names, and missing-value markers."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(maxsize=4096)
def normalize_name(text: str) -> str:
    """Keep only letters and digits, in lower case and without accents: `<Clôture>` becomes `cloture`."""
    return "".join(
        character for character in unicodedata.normalize("NFKD", text[:200].casefold()) if character.isalnum()
    )


def _normalize_words(text: str) -> frozenset[str]:
    return frozenset(normalize_name(word) for word in text.split())


# In order of preference, for a file with several columns that could be the close.
CLOSE_ROLES = ("adjusted", "close", "last", "price")
# Underscores join the words of one name. `normalize_name` removes them.
_NAMES_BY_ROLE = {
    "date": """date dates day datetime timestamp observation_date trade_date trading_date trading_day price_date as_of
        as_of_date effective_date exchange_date business_date nav_date value_date time_period period month week dt caldt
        dlycaldt mthcaldt datadate sasdate dtyyyymmdd yyyymmdd gmt_time local_time open_time datum handelstag tag
        zeitraum fecha día data dato dag séance jour päivä päivämäärä pvm tarih дата ημερομηνία ngày tanggal
        日付 データ日付 基準日 净值日期 年月日 日時 日期 交易日期 交易日 날짜 일자""",
    "time": "time zeit uhrzeit heure hora ora tijd tid czas godzina время 時刻 时间 時間 시간",
    "ticker": """ticker tickers symbol sym tic ric isin wkn permno code ts_code security instrument asset stock name
        series series_id variable id symbole símbolo simbolo valor walor nazwa тикер 代码 股票代码 銘柄 コード 종목
        종목코드""",
    "adjusted": """adj_close adjusted_close adjusted close_adj close_adjusted adj_price adjusted_price adj_close_price
        adjusted_close_price adjusted_closing_price adj_closing_price adj_last tot_return_index_gross_dvds adj_schluss
        adj_schlusskurs ber_schluss bereinigter_schlusskurs schlusskurs_bereinigt clôture_ajustée cours_ajusté
        cours_de_clôture_ajusté cierre_ajustado cierre_ajus precio_de_cierre_ajustado chiusura_aggiustata
        chiusura_rettificata chiusura_agg fechamento_ajustado fecho_ajustado aangepaste_slotkoers justerad_stängning
        justerad_stängningskurs 調整後終値 調整済み終値 复权收盘价 后复权收盘价 調整後收市價 수정종가""",
    "close": """close dlyclose closing close_price closing_price price_close close_last px_close official_close
        close_value schluss schlusskurs schlußstand tagesschluss clôture cours_de_clôture fermeture clot cierre
        precio_de_cierre precio_cierre chiusura prezzo_di_chiusura fechamento fecho preço_de_fechamento slot slotkoers
        sluitkoers stängning stängningskurs slutkurs sluttkurs lukkekurs päätöskurssi päätös zamknięcie kurs_zamknięcia
        závěr záró kapanış закрытие цена_закрытия 終値 收盘 收盘价 收盤 收盤價 收市 收市價 종가""",
    "last": """last last_price px_last last_trade last_sale ltp settle settlement settlement_price px_settle zuletzt
        letzter letzter_kurs dernier dernier_cours último último_precio ultimo_prezzo laatste senaste senast siste
        seneste sidste viimeisin ostatnio şimdi son 现价 最新价 현재가""",
    "price": """price prices prc dlyprc mthprc nav net_asset_value nav_per_share kurs preis cours prix precio cotización
        prezzo preço cotação koers prijs pris kurssi hinta cena fiyat цена 価格 基準価額 价格 单位净值 가격""",
    "high": """high high_price price_high px_high day_high daily_high highest max maximum hoch höchst höchstkurs
        tageshoch haut plus_haut máximo máxima massimo hoog hoogste högst högsta högsta_kurs høy høyeste høj højeste
        ylin ylin_kurssi najwyższy maks kurs_maksymalny yüksek макс максимум askhi dlyhigh 高値 高 最高 最高价 最高價
        고가""",
    "low": """low low_price price_low px_low day_low daily_low lowest min minimum tief tiefst tiefstkurs tagestief bas
        plus_bas mínimo mínima laag laagste lägst lägsta lägsta_kurs lav laveste alin alin_kurssi najniższy
        kurs_minimalny düşük мин минимум bidlo dlylow 安値 低 最低 最低价 最低價 저가""",
    "adjusted_high": "adj_high adjusted_high high_adj",
    "adjusted_low": "adj_low adjusted_low low_adj",
    "volume": """volume vol px_volume total_volume shares_traded volumen stück stücke volumi volym volum vaihto wolumen
        hacim hac no_of_shares total_traded_quantity dlyvol объём 出来高 成交量 交易量 거래량""",
    "open": """open open_price opening opening_price price_open px_open eröffnung eröffn eröffnungskurs erster ouv
        ouverture apertura abertura openingskoers öppning öppningskurs åpning åbning avaus otwarcie açılış откр открытие
        始値 开盘 开盘价 開盤 開盤價 開市 시가 오픈""",
    "unused": """change chg change_percent pct_change net_change veränderung variation var variación variação variazione
        zmiana fark изм 変化率 前日比 涨跌幅 변동 adj_open adjusted_open adj_volume dividends dividend dividend_amount
        div_cash stock_splits splits split_coefficient split_factor capital_gains openint open_interest per""",
}
_ROLE_BY_NAME = {word: role for role, words in _NAMES_BY_ROLE.items() for word in _normalize_words(words)}
DATE_PARTS = {
    word: part
    for part, words in (
        ("year", "year yr jahr année año anno ano jaar 年"),
        ("month", "month mon monat mois mes mese maand 月"),
        ("day", "day tag jour día giorno dag 日"),
    )
    for word in _normalize_words(words)
}
ROLE_BY_INITIAL = {"o": "open", "h": "high", "l": "low", "c": "close", "v": "volume", "t": "date"}

# Beside "close" or "price", these words change the meaning and are not tickers: `Prev Close`, `Price Change`.
_NON_TICKER_WORDS = _normalize_words("""prev previous prior yesterday next vortag veille anterior change chg pct
    percent return returns
    ret log diff time date 52 52w week wk year avg average mean ma sma ema lag ratio earnings yield open high
    low volume updated update target strike book""")

# Labels, in the date column, of rows that describe the columns. Such rows may contain numbers.
TRANSFORM_LABELS = _normalize_words("transform transformation tcode tcodes")
METADATA_LABELS = TRANSFORM_LABELS | _normalize_words("factors unit units multiplier unit_multiplier decimals scale")

_UNIT_NAMES = (
    r"[$€£¥%]|(?:us|u\.s\. ?)(?:\$|dollars?)|usd|eur|gbp|chf|jpy|cny|cad|aud|dollars?|cents?|percent|per cent|pct|bps?"
    r"|basis points|points|pts|index|ratio|number|shares|units?|thousands?|millions?|billions?|mil|bil|bn|mn"
)
# A cell of a row of units: `($/bbl)`, `USD per tonne`, `Percent`, `Billions of dollars` or `2010=100`.
UNIT_PATTERN = re.compile(
    rf"(?i)[(\[].*[)\]]|.*= ?100|(?:{_UNIT_NAMES})(?:[,.]? ?(?:/|per |of |p\.a|[$€£¥(]).*| (?:{_UNIT_NAMES}))?"
)

SUMMARY_LABELS = _normalize_words("""total totals subtotal sum average avg mean median min max minimum maximum
    highest lowest count rows records observations high low change difference std stdev
    summe gesamt mittelwert durchschnitt moyenne somme promedio media totale totaal gemiddelde summa razem 合計 合计""")

_MONTH_NAMES = """january januar jänner janvier enero gennaio januari janeiro styczeń stycznia tammikuuta январь января
february februar février febrero febbraio februari fevereiro luty lutego helmikuuta февраль февраля
march märz maerz mrz mars marzo maart mrt março marts marzec marca maaliskuuta март марта
april avril abril aprile kwiecień kwietnia huhtikuuta апрель апреля
may mai mayo maggio mei maio maj maja toukokuuta май мая
june juni juin junio giugno junho czerwiec czerwca kesäkuuta июнь июня
july juli juillet julio luglio julho lipiec lipca heinäkuuta июль июля
august août agosto augustus augusti sierpień sierpnia elokuuta август августа
september septembre septiembre setiembre settembre setembro wrzesień września syyskuuta сентябрь сентября
october oktober octobre octubre ottobre outubro październik października lokakuuta октябрь октября
november novembre noviembre novembro listopad listopada marraskuuta ноябрь ноября
december dezember décembre diciembre dicembre dezembro desember grudzień grudnia joulukuuta декабрь декабря"""
MONTH_BY_NAME = {
    word[:length]: month
    for month, words in enumerate(_MONTH_NAMES.splitlines(), 1)
    for word in _normalize_words(words)
    for length in range(3, len(word) + 1)
    # ambiguous prefixes: juin/juillet, March/marraskuu
    if word[:length] != "jui" and (word[:length], month) != ("mar", 11)
} | {f"q{quarter}": 3 * quarter for quarter in range(1, 5)}

_WEEKDAY_NAMES = """monday tuesday wednesday thursday friday saturday sunday montag dienstag mittwoch donnerstag freitag
    samstag sonntag lundi mardi mercredi jeudi vendredi samedi dimanche lunes martes miércoles jueves viernes sábado
    domingo lunedì martedì mercoledì giovedì venerdì sabato domenica maandag dinsdag woensdag donderdag vrijdag zaterdag
    zondag segunda terça quarta quinta sexta måndag mandag tisdag tirsdag onsdag torsdag fredag lördag lørdag söndag
    søndag"""
WEEKDAY_PATTERN = "|".join(sorted({day[:length] for day in _WEEKDAY_NAMES.split() for length in (2, 3, 4, 5, 20)}))

MISSING_VALUE_MARKERS = frozenset(
    spelling
    for word in (
        *(
            "",
            ".",
            "..",
            "...",
            "…",
            "-",
            "--",
            "---",
            "–",
            "—",
            "−",
            "?",
            "n/a",
            "na",
            "n.a.",
            "n.a",
            "NaN",
            "NaT",
            "<na>",
        ),
        *("null", "none", "nil", "nd", "n.d.", "n/d", "nc", "k.A.", "n.v.", "missing", "no data", "holiday", "closed"),
        *("#n/a", "#n/a n/a", "#na", "#nv", "#n/d", "#n/b", "\\n", "$-", "$ -", "-%"),
        *("-99.99", "-999", "-999.00", "-9999"),  # used by Kenneth French and the Federal Reserve
    )
    for spelling in (word, word.lower(), word.upper(), word.title())
)

# CRSP negates the price of a day without trades, and replaces a missing return with a code.
CRSP_PRICES = _normalize_words("prc altprc dlyprc mthprc askhi bidlo")
CRSP_RETURNS = _normalize_words("ret retx dlret dlretx")
CRSP_NO_RETURN = r"^(\.?[A-Z]|-(44|55|66|77|88|99)([.,]0*)?)$"

# Yahoo's web pages list dividends and splits as extra rows, under a date that also has a price row.
CORPORATE_ACTION_PATTERN = r"(?i)^[\d.,:/$ ]*(dividend[eo]?s?|(stock )?splits?|capital gains?|aktiensplit)[\d.,:/$ ]*$"


def is_crsp_header(header: list[str]) -> bool:
    return not _normalize_words("permno permco ticker ret retx shrout cfacpr").isdisjoint(map(normalize_name, header))


def get_column_role(name: str) -> str | None:
    """Return a column's role from its name, ignoring units and numbering: `4. Close (USD)` is `close`."""
    name = name[:200]
    bare_name = re.sub(r"^\d[a-z]?\. |[(\[].*[)\]]|(?i:[ _](in )?(usd|eur|gbp|chf|jpy|utc)$)", "", name)
    # Yahoo's web pages append the text of a tooltip to the name.
    bare_name = re.sub(r"(?i)(?<=close)\W*(adjusted )?clos\w+ price adjusted for .*", "", bare_name)
    role = _ROLE_BY_NAME.get(normalize_name(name)) or _ROLE_BY_NAME.get(normalize_name(bare_name))
    if role in CLOSE_ROLES and "%" in name:
        return "unused"
    return "adjusted" if role in CLOSE_ROLES and re.search(r"(?i)[(\[].*\badj", name) else role


def parse_qualified_name(name: str) -> tuple[str, str] | None:
    """Return the role and ticker in a name such as `AAPL.Close`, `Adj Close_AAPL` or `('High', 'AAPL')`."""
    name = name[:200]
    splits = [(name[: separator.start()], name[separator.end() :]) for separator in re.finditer(r"[\s._:,|/(]+", name)]
    for role_name, remainder in sorted(splits + [split[::-1] for split in splits], key=lambda split: -len(split[0])):
        role, ticker = _ROLE_BY_NAME.get(normalize_name(role_name)), remainder.strip("()'\" -")
        if role and role not in ("date", "time", "ticker") and normalize_name(ticker) and "%" not in name:
            is_symbol = ticker in ("LOW", "OPEN", "MA", "WK") and not role_name.isupper()
            non_ticker_words = _NON_TICKER_WORDS & {normalize_name(part) for part in re.split(r"[\s_.]+", ticker)}
            return None if non_ticker_words and not is_symbol else (role, ticker)
    return None
