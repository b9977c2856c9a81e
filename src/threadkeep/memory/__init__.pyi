# Each is imported on first use, since a turn needs only a few of this package's modules.

from .api import Memory as Memory
from .api import ModelMemory as ModelMemory
from .records import Entity as Entity
from .records import Extraction as Extraction
from .records import Fact as Fact
from .records import ForgetPreview as ForgetPreview
from .records import Forgetting as Forgetting
from .records import Forgotten as Forgotten
from .records import ForgottenWords as ForgottenWords
from .records import Mention as Mention
from .records import Source as Source
