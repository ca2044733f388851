"""The words around a number that say how to read it, in the languages that the figure check knows. All are patterns."""

import re


def _any_of(words: str) -> str:
    """An underscore stands for a space."""
    return "(?:" + "|".join(words.split()).replace("_", " ") + ")"


def _whole(words: str) -> str:
    return rf"(?<![^\W\d]){_any_of(words)}(?![^\W\d])"


# In order: the first that matches wins.
SCALES = {
    10**12: _any_of("trillions? tn 兆 조"),
    10**9: _any_of(
        r"""billions? bn b mrd mld md mds mdkr mill?[ij]ard\w* bilh\w+ mil_millones milyar млрд миллиард\w*
        مليار\w*"""
    ),
    10**8: _any_of("億 亿 억"),
    10**7: _any_of("crores? cr करोड़ 千万 천만"),
    10**6: _any_of(
        r"""mill?[ij][oóe]+n\w* milh\w+ milyon\w* mio mill mln mn mm mi m mkr msek meur
        млн миллион\w* مليون ملايين 百万 백만"""
    ),
    10**5: _any_of("lakhs? lacs? l लाख"),
    10**4: _any_of("万 萬 만"),
    10**3: _any_of(
        r"""thousand k tsd tausend teur t€ mille mila mil duizend tusen tkr ksek tys tysi\w+ bin
        тыс тысяч\w* ألف\w* آلاف हज़ार हजार 千 천"""
    ),
}
# These may also be metres, litres or part of a name.
DOUBTFUL_SCALES = frozenset(("k", "m", "mm", "mi", "b", "l"))
PERCENT = _any_of(r"[%％٪] per_?cent\w* pct pro[zc]ent\w* pour_?cent por_ciento por_cento процент\w* 퍼센트")
CURRENCY = r"(?:[$€£¥₹₩₽₺円元원]|(?-i:[A-Z]{3}|Rs\.?|kr|zł))"

MONTH = _whole(
    r"""jan\w{0,4} jän\w* fe[bv]r?(?:uar[yi]?|ero|ereiro|braio)? févr?\w* mar(?:ch|s|zo|ço|t|ca|zec)? märz? mrt maart
    apr(?:ile?)? avr(?:il)? abr(?:il)? ma[yij][oa]? mag(?:gio)? mei jun(?:e|io?|ho)? juin jul(?:y|io?|ho)? juil\w*
    aug(?:usti?|ustus)? août ago(?:sto)? sept?(?:i?emb\w+)? set(?:t?embr\w)? o[ck]t(?:ob\w+|ubre)? ott(?:obre)?
    out(?:ubro) nov(?:i?emb\w+)? d[eéi][czs](?:i?emb\w+)? ene(?:ro)? gen(?:naio)? giu(?:gno)? lug(?:lio)?
    stycz\w+ lut\w+ kwie\w+ czerw\w+ lip\w+ sierp\w+ wrze\w+ paźdz\w+ listopad\w* grud\w+
    янв\w* фев\w* март\w* апр\w* ма[йя] июн\w* июл\w* авг\w* сент?\w* окт\w* ноя\w* дек\w*
    ocak şubat nisan mayıs haziran temmuz ağustos eylül ekim kasım aralık
    يناير فبراير مارس [أإا]بريل مايو يونيو يوليو أغسطس سبتمبر أكتوبر نوفمبر ديسمبر
    जनवरी फ़?रवरी मार्च अप्रैल मई जून जुलाई अगस्त सित\S+ अक्टूबर नव\S+ दिस\S+"""
)
UNTIL = _any_of("[-–—] to and through bis und au et al? y e tot t/m en till och do i по и ile إلى से")
# After a number, these make it an ordinal, an hour or a part of a date.
POSITION_AFTER = (
    r"(?:(?:st|nd|rd|th|er|re|ère|e|ème|de|ste|\.?[ºª°]|:[ae]|-?(?:й|го|м|я|е))(?![^\W\d])"
    r"| ?(?:[ap]\.?m\b|uhr\b|o'clock)|\.? ?(?:quartal|kwarta|квартал|çeyre|trimestre|halbjahr)"
    r"| ?(?:[年月년월位위]|時(?!間)|[点시](?![간间])|분기|季度|四半期|番|号))"
)
# Before a whole number, these make it a name.
POSITION_BEFORE = (
    r"(?:[#№第]|n[°º]|"
    + _whole(
        r"""n[or]\. nr id ref\.? step page version v rank tier level phase option week wk kw woche semaine semana
        settimana vecka quarter quartal kvartal kwartaal sprint room platz d[ií]a"""
    )
    + ")"
)
# Before a whole number of three digits or more, these do.
RECORD = _whole("ticket invoice order case issue po sku rechnung facture factura fattura pedido commande bestellung")
DURATION = _any_of(
    r"""days? weeks? months? hours? min\w* d\b h\b tag\w* woche\w* monat\w* stunde\w* jours? semaines? mois heures?
    d[ií]as? semanas? mes\w* horas? giorn\w+ or[ae]\b dag\w* weken maand\w* uur veck\w+ månad\w*
    timm\w+ dni\w* godz\w* дн\w+ ден\w+ недел\w+ месяц\w* час\w* gün\w* saat ay\b
    日 天 時間 小时 [かヶ个]月 일 시간 개월 يوم\w* أيام ساع\w+ दिन घंट"""
)
# Before a number of days or months, these make it the period that was asked about.
RECENT = (
    _whole(
        r"""last past next previous prior coming letzten nächsten [uú]ltim[oaie]s? pr[oó]ximos prossimi
        afgelopen komende senaste ostatnich последние son"""
    )
    + "|過去|直近|[过最]?[去近]|최근|지난"
)
TIMES = _any_of(r"[×倍배] x\b times fold mal\b fach fois veces vezes volte keer gånger razy раз kat गुना")
FIRST = (
    _whole("top first last latest bottom ersten letzten primer[oa]s primeir[oa]s primi eerste топ ilk")
    + "|上位|前|상위"
)
# The number is loosely rounded.
ROUGHLY = re.compile(
    r"[~≈<>≥≤约約近약]|およそ|超|以上|多|余|여|이상|قرابة|حوالي|نحو|تقريب|أكثر|लगभग|करीब|"
    + _whole(
        r"""about around roughly approx\w* nearly almost over under above below some close_to than upwards shy ca
        circa etwa rund ungefähr knapp fast gut über unter als environ près presque plus_de moins_de quelque
        unos unas casi cerca aprox\w* alrededor más_de menos_de quase mais_de quasi oltre più_di ongeveer ruim bijna
        zo.n cirka drygt nästan runt ungefär över około ok ponad prawie niemal blisko около
        примерно почти более свыше порядка yaklaşık"""
    ),
    re.IGNORECASE,
)
# The number compares two others.
COMPARED = re.compile(
    r"[↑↓▲▼多少差增増減减比残]|上回|下回|증가|감소|많|적|차이|나머지|أكثر|أقل|زياد|فارق|فرق|अधिक|ज़्यादा|कम|"
    + _whole(
        r"""more less fewer than up down ahead behind short gap differ\w+ increase\w* decrease\w* rose fell grew drop\w*
        gain\w* leads? higher lower above below beats? remain\w* other rest left net by extra
        mehr weniger plus minus vorsprung abstand unterschied übrig\w* restlich\w* um
        moins hausse baisse écart autres restant\w* más menos diferen\w+ aument\w+ mais più meno altr[ie]
        meer minder verschil overige fler färre mer mindre övriga więcej mniej różnic\w+ pozostał\w+
        больше меньше разниц\w+ остальн\w+ fazla az fark\w* kalan"""
    ),
    re.IGNORECASE,
)
# The sentence adds up or averages several numbers.
COMBINED = re.compile(
    r"合計|合わせ|合计|[总總共計]|平均|평균|총|합|مجموع|إجمالي|متوسط|कुल|औसत|"
    + _whole(
        r"""together combined total\w* between_them altogether overall both sum all top average\w* mean each per
        zusammen insgesamt gesamt\w* beide\w* durchschnitt\w* schnitt ensemble cumul\w+ moyen\w+ junt[oa]s suman? somam?
        promedio m[eé]dia insieme samen totaal gemiddeld\w* tillsammans sammanlagt snitt razem łącznie średni\w+
        всего вместе итого средн\w+ toplam\w* ortalama"""
    ),
    re.IGNORECASE,
)
NEGATION = re.compile(
    r"n['’]t\b|ません|ない|无法|没有|不能|없|"
    + _whole(
        r"""no not none nothing never cannot unable sorry unfortunately lacks? nicht keine?\w* leider nein pas
        aucune? non ningun\w* não nenhum\w* nessun\w* geen niet inte inga nie brak не нет yok değil لا ليس नहीं"""
    ),
    re.IGNORECASE,
)
