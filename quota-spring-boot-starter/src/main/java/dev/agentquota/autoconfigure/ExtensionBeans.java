package dev.agentquota.autoconfigure;

import dev.agentquota.KeySettingsSource;
import dev.agentquota.LoadSignal;
import dev.agentquota.ProviderError;
import dev.agentquota.QuotaListener;
import dev.agentquota.QuotasBuilder;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Supplier;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.util.ClassUtils;
import org.springframework.util.function.SingletonSupplier;

/**
 * Registers the application's signal, source, classifier and listener beans with the builder. They are resolved lazily,
 * because they may inject the quotas.
 */
final class ExtensionBeans implements SmartInitializingSingleton {
    private final ListableBeanFactory beanFactory;
    private final List<SingletonSupplier<?>> references = new CopyOnWriteArrayList<>();

    ExtensionBeans(ListableBeanFactory beanFactory) {
        this.beanFactory = beanFactory;
    }

    void addTo(QuotasBuilder builder) {
        if (ClassUtils.isPresent("io.micrometer.tracing.Tracer", ExtensionBeans.class.getClassLoader())) {
            builder.traceIds(TraceIdSupplier.create(beanFactory));
        }
        for (String name : getBeanNames(LoadSignal.class)) {
            SingletonSupplier<LoadSignal> signal =
                    createLazyReference(() -> beanFactory.getBean(name, LoadSignal.class));
            builder.loadSignal(name, () -> signal.obtain().load());
        }
        for (String name : getBeanNames(KeySettingsSource.class)) {
            SingletonSupplier<KeySettingsSource> source =
                    createLazyReference(() -> beanFactory.getBean(name, KeySettingsSource.class));
            builder.keySettings(name, key -> source.obtain().settingsOf(key));
        }
        for (String name : getBeanNames(QuotaListener.class)) {
            SingletonSupplier<QuotaListener> listener =
                    createLazyReference(() -> beanFactory.getBean(name, QuotaListener.class));
            builder.listener(decision -> listener.obtain().onDecision(decision));
        }
        for (String name : getBeanNames(QuotaListener.Waits.class)) {
            SingletonSupplier<QuotaListener.Waits> waitListener =
                    createLazyReference(() -> beanFactory.getBean(name, QuotaListener.Waits.class));
            builder.waitListener((quota, key, priority) -> waitListener.obtain().onWait(quota, key, priority));
        }
        if (getBeanNames(ProviderError.Classifier.class).length > 0) {
            SingletonSupplier<List<ProviderError.Classifier>> classifiers = createLazyReference(() -> beanFactory
                    .getBeanProvider(ProviderError.Classifier.class)
                    .orderedStream()
                    .toList());
            builder.classifier(error -> classifiers.obtain().stream()
                    .flatMap(classifier -> classifier.classify(error).stream())
                    .findFirst());
        }
    }

    /** Resolves all references now, so that no admission decision has to instantiate a bean. */
    @Override
    public void afterSingletonsInstantiated() {
        references.forEach(SingletonSupplier::obtain);
    }

    private String[] getBeanNames(Class<?> type) {
        return beanFactory.getBeanNamesForType(type, true, false);
    }

    private <T> SingletonSupplier<T> createLazyReference(Supplier<T> lookup) {
        SingletonSupplier<T> reference = SingletonSupplier.of(lookup);
        references.add(reference);
        return reference;
    }
}
