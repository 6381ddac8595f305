from .hugging_face import HuggingFaceCallback as HuggingFaceCallback
from .lightning import LightningCallback as LightningCallback
