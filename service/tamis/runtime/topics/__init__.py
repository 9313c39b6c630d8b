"""The runtime's use of a broker: connecting, creating topics, changelogs and progress records."""
