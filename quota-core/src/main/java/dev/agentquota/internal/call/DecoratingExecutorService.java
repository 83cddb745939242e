package dev.agentquota.internal.call;

import java.util.List;
import java.util.concurrent.AbstractExecutorService;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.function.UnaryOperator;

/** Applies a decorator to each task, on the thread that submits it. Lifecycle methods go to the delegate. */
public final class DecoratingExecutorService extends AbstractExecutorService {
    private final ExecutorService delegate;
    private final UnaryOperator<Runnable> decorator;

    public DecoratingExecutorService(ExecutorService delegate, UnaryOperator<Runnable> decorator) {
        this.delegate = delegate;
        this.decorator = decorator;
    }

    @Override
    public void execute(Runnable task) {
        delegate.execute(decorator.apply(task));
    }

    @Override
    public void shutdown() {
        delegate.shutdown();
    }

    @Override
    public List<Runnable> shutdownNow() {
        return delegate.shutdownNow();
    }

    @Override
    public boolean isShutdown() {
        return delegate.isShutdown();
    }

    @Override
    public boolean isTerminated() {
        return delegate.isTerminated();
    }

    @Override
    public boolean awaitTermination(long timeout, TimeUnit unit) throws InterruptedException {
        return delegate.awaitTermination(timeout, unit);
    }

    /** The inherited method would wait forever for the common pool, which never terminates. */
    @Override
    public void close() {
        delegate.close();
    }
}
