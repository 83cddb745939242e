package dev.agentquota.llm.internal.meter;

import java.util.Set;

/** The units in which a model request is charged. */
final class ModelUnits {
    static final String REQUESTS = "requests";
    static final String TOKENS = "tokens";
    static final String INPUT_TOKENS = "input-tokens";
    static final String CACHED_INPUT_TOKENS = "cached-input-tokens";
    static final String OUTPUT_TOKENS = "output-tokens";
    static final String USD = "usd";
    static final Set<String> ALL = Set.of(REQUESTS, TOKENS, INPUT_TOKENS, CACHED_INPUT_TOKENS, OUTPUT_TOKENS, USD);

    private ModelUnits() {}
}
