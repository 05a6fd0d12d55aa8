"""One job: its course through the stages, Lightning around that, and the directories it writes."""
