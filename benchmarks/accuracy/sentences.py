"""Sentences for the speech models. The phonemes are those of `espeak-ng -q --ipa -v en-us`, with punctuation added."""

# ruff: noqa: RUF001 (phonemes look like other letters)

from typing import NamedTuple


class Sentence(NamedTuple):
    text: str
    phonemes: str


# The first is the sample, and the others are unseen.
SENTENCES = (
    Sentence(
        "The house on the hill has a wonderful garden.",
        "ðə hˈaʊs ɔnðə hˈɪl hɐz ɐ wˈʌndɚfəl ɡˈɑːɹdən.",
    ),
    Sentence(
        "The storm closed the harbour for three days.",
        "ðə stˈoːɹm klˈoʊzd ðə hˈɑːɹbɚ fɔːɹ θɹˈiː dˈeɪz.",
    ),
    Sentence(
        "By Friday the shops on the island had run out of bread, milk and batteries.",
        "baɪ fɹˈaɪdeɪ ðə ʃˈɑːps ɔnðɪ ˈaɪlənd hæd ɹˈʌn ˌaʊɾəv bɹˈɛd, mˈɪlk ænd bˈæɾɚɹiz.",
    ),
    Sentence(
        "What is the boiling point of water?",
        "wˌʌt ɪz ðə bˈɔɪlɪŋ pˈɔɪnt ʌv wˈɔːɾɚ?",
    ),
    Sentence(
        "I waited an hour, and the soup was cold!",
        "aɪ wˈeɪɾᵻd ɐn ˈaʊɚ, ænd ðə sˈuːp wʌz kˈoʊld!",
    ),
    Sentence(
        "Good morning.",
        "ɡˈʊd mˈɔːɹnɪŋ.",
    ),
    Sentence(
        "Please leave the parcel with my neighbour.",
        "plˈiːz lˈiːv ðə pˈɑːɹsəl wɪð maɪ nˈeɪbɚ.",
    ),
    Sentence(
        "She sells fresh fish at the market every Thursday.",
        "ʃiː sˈɛlz fɹˈɛʃ fˈɪʃ æt ðə mˈɑːɹkɪt ˈɛvɹi θˈɜːzdeɪ.",
    ),
    Sentence(
        "The train to the coast leaves at half past seven.",
        "ðə tɹˈeɪn tə ðə kˈoʊst lˈiːvz æt hˈæf pˈæst sˈɛvən.",
    ),
    Sentence(
        "Nobody knew who had painted the old bridge yellow.",
        "nˈoʊbɑːdi nˈuː hˌuː hæd pˈeɪntᵻd ðɪ ˈoʊld bɹˈɪdʒ jˈɛloʊ.",
    ),
    Sentence(
        "When the rain had stopped, we walked along the river, crossed "
        "the fields, and reached the village just before dark.",
        "wˌɛn ðə ɹˈeɪn hæd stˈɑːpt, wiː wˈɔːkt ɐlˈɔŋ ðə ɹˈɪvɚ, kɹˈɔst "
        "ðə fˈiːldz, ænd ɹˈiːtʃt ðə vˈɪlɪdʒ dʒˈʌst bᵻfˌoːɹ dˈɑːɹk.",
    ),
)
