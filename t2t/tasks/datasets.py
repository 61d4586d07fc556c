"""The published data sets that the tasks bring, by the names under which a config finds them."""

from t2t.data.datasets import multi30k
from t2t.tasks.classification import sst2
from t2t.tasks.media import digits
from t2t.tasks.parsing import craft

PUBLISHED = {name: origin for origin in (multi30k, sst2, craft, digits) for name in origin.NAMES}
