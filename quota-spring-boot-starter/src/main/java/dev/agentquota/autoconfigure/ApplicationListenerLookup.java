package dev.agentquota.autoconfigure;

import java.util.ConcurrentModificationException;
import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.aop.support.AopUtils;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ApplicationListener;
import org.springframework.context.PayloadApplicationEvent;
import org.springframework.context.event.ApplicationEventMulticaster;
import org.springframework.context.event.ApplicationListenerMethodAdapter;
import org.springframework.context.event.GenericApplicationListenerAdapter;
import org.springframework.context.event.SimpleApplicationEventMulticaster;
import org.springframework.context.support.AbstractApplicationContext;
import org.springframework.core.ResolvableType;

/**
 * Supplies each listener of one event type in a context and its parents as a separate consumer. Publishing to the
 * context would call them sequentially, so a slow listener would delay the others and a throwing one would skip them.
 */
final class ApplicationListenerLookup<E> implements Supplier<List<Consumer<E>>> {
    private record CachedListeners<E>(int registeredCount, List<Consumer<E>> listeners) {}

    /** Adapters of the same listener are equal, so a listener keeps its queue when others are added. */
    private record ListenerAdapter<E>(ApplicationContext source, ApplicationListener<?> listener)
            implements Consumer<E> {
        @Override
        public void accept(E event) {
            // The multicaster handles lambda listeners whose event type cannot be resolved.
            ApplicationEventMulticaster multicaster = new SimpleApplicationEventMulticaster();
            multicaster.addApplicationListener(listener);
            multicaster.multicastEvent(new PayloadApplicationEvent<>(source, event));
        }
    }

    private final ApplicationContext source;
    private final List<AbstractApplicationContext> contexts;
    private final ResolvableType eventType;
    private volatile CachedListeners<E> cache = new CachedListeners<>(0, List.of());

    ApplicationListenerLookup(ApplicationContext source, Class<E> payloadType) {
        this.source = source;
        this.eventType = ResolvableType.forClassWithGenerics(PayloadApplicationEvent.class, payloadType);
        this.contexts = Stream.iterate(source, Objects::nonNull, ApplicationContext::getParent)
                .filter(AbstractApplicationContext.class::isInstance)
                .map(AbstractApplicationContext.class::cast)
                .toList();
        // A context registers a lazy listener only once it is instantiated.
        ResolvableType listenerType = ResolvableType.forClassWithGenerics(ApplicationListener.class, eventType);
        contexts.forEach(context -> Stream.of(context.getBeanNamesForType(listenerType, false, false))
                .forEach(context::getBean));
    }

    @Override
    public List<Consumer<E>> get() {
        int registeredCount = 0;
        for (int i = 0; i < contexts.size(); i++) {
            registeredCount += contexts.get(i).getApplicationListeners().size();
        }
        if (registeredCount != cache.registeredCount) {
            refreshCache(registeredCount);
        }
        return cache.listeners;
    }

    private void refreshCache(int registeredCount) {
        try {
            cache = new CachedListeners<>(
                    registeredCount,
                    contexts.stream()
                            .flatMap(context -> context.getApplicationListeners().stream())
                            .filter(this::supportsEvents)
                            .<Consumer<E>>map(listener -> new ListenerAdapter<>(source, listener))
                            .toList());
        } catch (ConcurrentModificationException concurrentRegistration) {
            // The next event retries the lookup.
        }
    }

    /** Excludes Spring's own listeners, some of which accept every event type but use none of these. */
    private boolean supportsEvents(ApplicationListener<?> listener) {
        String className = AopUtils.getTargetClass(listener).getName();
        boolean wrapsApplicationCode = listener instanceof ApplicationListenerMethodAdapter
                || className.startsWith(ApplicationListener.class.getName());
        return (wrapsApplicationCode || !className.startsWith("org.springframework."))
                && new GenericApplicationListenerAdapter(listener).supportsEventType(eventType);
    }
}
