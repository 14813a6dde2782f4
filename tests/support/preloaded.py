"""What the fork server imports, once, so that none of its children has to."""
# ruff: noqa: F401

import alembic.command
import dbos
import langchain_openai
import openai.resources.chat
import psycopg
import pytest
import sqlalchemy.dialects.postgresql.psycopg
from genai_prices import data

import teamgraph.graphs
import teamgraph.testing
from support import collector

collector.spare_imports()
