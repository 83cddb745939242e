package dev.agentquota.spi;

/** A programming error: a call needs a caller or a run that did not reach its thread. A tool loop must rethrow it. */
public final class MissingCallerException extends IllegalStateException {
    /** How to carry a caller to another thread. */
    public static final String WRAPPER_HINT = "To carry the caller to another thread, wrap the task with"
            + " Caller.current().wrapTask, wrapCallable, wrapSupplier or wrapFunction, or the executor with"
            + " Caller.wrapExecutor";

    public MissingCallerException(String message) {
        super(message);
    }
}
