"""The whole job: from data in any form to a model in the data's own units."""
