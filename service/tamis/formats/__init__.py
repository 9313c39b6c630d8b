"""Serialization formats: conversion between a record's bytes and its value."""
