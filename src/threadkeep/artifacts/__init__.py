"""Named, versioned files on a session, a user or an app."""

from threadkeep.artifacts.blobs import Blobs
from threadkeep.artifacts.collection import Artifact, Artifacts
from threadkeep.artifacts.stores import BlobStore
from threadkeep.artifacts.versions import ArtifactInfo

__all__ = ["Artifact", "ArtifactInfo", "Artifacts", "BlobStore", "Blobs"]
