package dev.agentquota.llm.internal.wire;

/** A family of wire formats, and how its servers count tokens against rate limits. */
public enum ModelProvider {
    /** Also Azure and compatible servers. */
    OPENAI,
    ANTHROPIC,
    GEMINI,
    OLLAMA,
    /** Amazon Bedrock's Converse API. */
    BEDROCK,
    /** A model whose HTTP requests cannot be intercepted. */
    UNKNOWN;

    /** Returns whether the provider's token limits reserve a request's output cap when the request arrives. */
    public boolean reservesOutputCap() {
        return this == OPENAI || this == BEDROCK || this == UNKNOWN;
    }

    /** Returns whether the provider's token limits count cache reads. */
    public boolean countsCacheReads() {
        return this != ANTHROPIC && this != BEDROCK;
    }
}
