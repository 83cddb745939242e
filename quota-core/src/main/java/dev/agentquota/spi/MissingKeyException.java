package dev.agentquota.spi;

/** A programming error: a call on a quota with per-key limits has no key. A tool loop must rethrow it. */
public final class MissingKeyException extends IllegalArgumentException {
    public MissingKeyException(String message) {
        super(message);
    }
}
