package dev.agentquota;

/** The result of {@link Permit#current} when no limited call is running. */
enum NoOpPermit implements Permit {
    INSTANCE;

    @Override
    public void settle(String unit, double actual) {}

    @Override
    public void fail(Throwable error) {}

    @Override
    public void close() {}
}
