package dev.agentquota;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import dev.agentquota.autoconfigure.QuotaAutoConfiguration;
import java.util.Map;
import java.util.concurrent.CompletionException;
import java.util.stream.Stream;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.autoconfigure.aop.AopAutoConfiguration;
import org.springframework.boot.context.annotation.Configurations;
import org.springframework.boot.test.util.TestPropertyValues;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.core.NestedExceptionUtils;

/** An application with the starter's core and a manual clock. It is closed after each test. */
public final class TestApp implements AfterEachCallback {
    public final ManualTimeSource time = new ManualTimeSource();
    public final AnnotationConfigApplicationContext context = new AnnotationConfigApplicationContext();

    public TestApp withProperties(String... properties) {
        TestPropertyValues.of(properties).applyTo(context);
        return this;
    }

    /** Starts the context with the given bean classes, and returns the bean of type {@code first}. */
    public <T> T start(Class<T> first, Class<?>... others) {
        refresh(first, others);
        return getBean(first);
    }

    public void refresh(Class<?> first, Class<?>... others) {
        context.registerBean(TimeSource.class, () -> time);
        context.register(first);
        Stream.of(others).forEach(context::register);
        context.register(Configurations.getClasses(
                AutoConfigurations.of(AopAutoConfiguration.class, QuotaAutoConfiguration.class)));
        context.refresh();
    }

    /** Asserts that startup fails, and returns the message of the root cause. */
    public String getStartupFailure(Class<?> first, Class<?>... others) {
        Throwable failure = catchThrowable(() -> refresh(first, others));
        assertThat(failure).as("start-up failure").isNotNull();
        return NestedExceptionUtils.getMostSpecificCause(failure).getMessage();
    }

    public <T> T getBean(Class<T> type) {
        return context.getBean(type);
    }

    public Quotas getQuotas() {
        return getBean(Quotas.class);
    }

    public Map<String, String> getSettings(String quota) {
        return getQuotas().snapshot(quota).settings();
    }

    public long getInFlightCount(String quota) {
        return getQuotas().snapshot(quota).inFlight();
    }

    public int getWaitingCount(String quota) {
        return getQuotas().snapshot(quota).waiting().values().stream()
                .mapToInt(Integer::intValue)
                .sum();
    }

    /** Returns the used amount of the first total limit of {@code quota}. */
    public double getUsed(String quota) {
        return getQuotas().snapshot(quota).total().get(0).used();
    }

    public static QuotaExceededException catchRefusal(ThrowingCallable call) {
        Throwable thrown = catchThrowable(call);
        Throwable cause = thrown instanceof CompletionException ? thrown.getCause() : thrown;
        assertThat(cause).isInstanceOf(QuotaExceededException.class);
        return (QuotaExceededException) cause;
    }

    @Override
    public void afterEach(ExtensionContext test) {
        context.close();
    }
}
