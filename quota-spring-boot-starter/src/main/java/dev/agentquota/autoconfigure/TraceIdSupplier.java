package dev.agentquota.autoconfigure;

import io.micrometer.tracing.Span;
import io.micrometer.tracing.Tracer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.util.function.SingletonSupplier;

/** Supplies the id of Micrometer's current trace. The tracer is resolved lazily, because it may depend on the quotas. */
final class TraceIdSupplier implements Supplier<@Nullable String> {
    private final SingletonSupplier<Tracer> tracer;

    private TraceIdSupplier(BeanFactory beanFactory) {
        tracer = SingletonSupplier.of(
                () -> beanFactory.getBeanProvider(Tracer.class).getIfUnique(() -> Tracer.NOOP));
    }

    static Supplier<@Nullable String> create(BeanFactory beanFactory) {
        return new TraceIdSupplier(beanFactory);
    }

    @Override
    public @Nullable String get() {
        Span span = tracer.obtain().currentSpan();
        // The no-op tracer returns a span whose trace id is empty.
        return span == null || span.context().traceId().isEmpty()
                ? null
                : span.context().traceId();
    }
}
