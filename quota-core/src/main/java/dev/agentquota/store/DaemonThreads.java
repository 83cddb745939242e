package dev.agentquota.store;

/** Creates the stores' threads, which neither keep the process alive nor inherit thread-locals. */
public final class DaemonThreads {
    private DaemonThreads() {}

    public static Thread newThread(String name, Runnable task) {
        Thread thread = new Thread(null, task, name, 0, false);
        thread.setDaemon(true);
        return thread;
    }
}
