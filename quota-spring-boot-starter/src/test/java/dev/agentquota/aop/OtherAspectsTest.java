package dev.agentquota.aop;

import static dev.agentquota.TestApp.catchRefusal;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import dev.agentquota.Caller;
import dev.agentquota.QuotaExceededException;
import dev.agentquota.QuotaListener;
import dev.agentquota.TestApp;
import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.RateLimited;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.aspectj.lang.JoinPoint;
import org.aspectj.lang.annotation.Aspect;
import org.aspectj.lang.annotation.Before;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.cache.concurrent.ConcurrentMapCache;
import org.springframework.cache.concurrent.ConcurrentMapCacheManager;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.resilience.annotation.EnableResilientMethods;
import org.springframework.resilience.annotation.Retryable;
import org.springframework.retry.annotation.Backoff;
import org.springframework.retry.annotation.EnableRetry;
import org.springframework.retry.annotation.Recover;
import org.springframework.security.access.AccessDeniedException;
import org.springframework.security.access.prepost.PreAuthorize;
import org.springframework.security.config.annotation.method.configuration.EnableMethodSecurity;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.annotation.EnableTransactionManagement;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.support.AbstractPlatformTransactionManager;
import org.springframework.transaction.support.DefaultTransactionStatus;
import reactor.core.publisher.Mono;

class OtherAspectsTest {
    @RegisterExtension
    final TestApp app = new TestApp();

    @Configuration(proxyBeanMethods = false)
    @EnableCaching
    static class CachingConfiguration {
        @Bean
        CacheManager caches() {
            return new ConcurrentMapCacheManager();
        }
    }

    @Configuration(proxyBeanMethods = false)
    @EnableTransactionManagement
    static class TransactionConfiguration {}

    @Configuration(proxyBeanMethods = false)
    @EnableMethodSecurity
    static class SecurityConfiguration {}

    static class CountingTransactionManager extends AbstractPlatformTransactionManager {
        final AtomicInteger transactionCount = new AtomicInteger();

        @Override
        protected Object doGetTransaction() {
            return new Object();
        }

        @Override
        protected void doBegin(Object transaction, TransactionDefinition definition) {
            transactionCount.incrementAndGet();
        }

        @Override
        protected void doCommit(DefaultTransactionStatus status) {}

        @Override
        protected void doRollback(DefaultTransactionStatus status) {}
    }

    static class Service {
        @PreAuthorize("#prompt != 'secret'")
        @Cacheable("answers")
        @Transactional
        @RateLimited(quota = "q", value = "1/min", maxWait = "${wait:0}", fallback = "getStale")
        public String ask(String prompt) {
            return "fresh";
        }

        @Cacheable(cacheNames = "synced", sync = true)
        @RateLimited(quota = "q", maxWait = "0", fallback = "getStale")
        public String askSynchronized(String prompt) {
            return "fresh";
        }

        String getStale(String prompt) {
            return "stale";
        }

        @Cacheable("monos")
        @RateLimited(quota = "q", maxWait = "0", fallback = "getStaleMono")
        public Mono<String> askMono(String prompt) {
            return Mono.just("fresh");
        }

        Mono<String> getStaleMono(String prompt) {
            return Mono.just("stale");
        }

        @Cacheable("futures")
        @RateLimited(quota = "q", maxWait = "0", fallback = "getStaleFuture")
        public CompletableFuture<String> askFuture(String prompt) {
            return CompletableFuture.completedFuture("fresh");
        }

        CompletableFuture<String> getStaleFuture(String prompt) {
            return CompletableFuture.completedFuture("stale");
        }

        @Cacheable("plain")
        @Transactional
        public String callWithoutQuota() {
            return "";
        }
    }

    private Service startService(boolean cacheFirst) {
        return cacheFirst
                ? app.start(
                        Service.class,
                        CachingConfiguration.class,
                        TransactionConfiguration.class,
                        SecurityConfiguration.class,
                        CountingTransactionManager.class)
                : app.start(
                        Service.class,
                        TransactionConfiguration.class,
                        CachingConfiguration.class,
                        SecurityConfiguration.class,
                        CountingTransactionManager.class);
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void accessDenialsAndCacheHitsUseNoQuotaAndFallbacksAreNotCached(boolean cacheFirst) {
        Service service = startService(cacheFirst);
        assertThatThrownBy(() -> service.ask("secret")).isInstanceOf(AccessDeniedException.class);
        List<UnaryOperator<String>> calls = List.of(
                service::ask,
                service::askSynchronized,
                prompt -> service.askMono(prompt).block(),
                prompt -> service.askFuture(prompt).join());
        for (UnaryOperator<String> call : calls) {
            assertThat(Stream.of("a", "a", "b").map(call)).containsExactly("fresh", "fresh", "stale");
            app.time.advance(Duration.ofMinutes(1));
            assertThat(call.apply("b")).isEqualTo("fresh");
            app.time.advance(Duration.ofMinutes(1));
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void waitingCallOpensNoTransaction(boolean cacheFirst) {
        app.withProperties("wait=2min");
        Service service = startService(cacheFirst);
        AtomicInteger transactionCount = app.getBean(CountingTransactionManager.class).transactionCount;
        service.ask("a");
        CompletableFuture<String> waiter = CompletableFuture.supplyAsync(() -> service.ask("b"));
        await().until(() -> app.getWaitingCount("q") == 1);
        assertThat(transactionCount).hasValue(1);

        app.time.advance(Duration.ofMinutes(1));
        assertThat(waiter.join()).isEqualTo("fresh");
        service.callWithoutQuota();
        assertThat(transactionCount).hasValue(3);
    }

    static class AsyncCacheManager extends ConcurrentMapCacheManager {
        final CompletableFuture<Object> lookupResult = new CompletableFuture<>();

        @Override
        protected ConcurrentMapCache createConcurrentMapCache(String name) {
            return new ConcurrentMapCache(name) {
                @Override
                public CompletableFuture<?> retrieve(Object key) {
                    return lookupResult;
                }
            };
        }
    }

    @Configuration(proxyBeanMethods = false)
    @EnableCaching
    static class CachedService {
        @Cacheable("remote")
        @AgentPriority(agent = "research")
        @RateLimited("1/s")
        public CompletableFuture<String> getAgent() {
            return CompletableFuture.completedFuture(Caller.current().agent());
        }
    }

    @Test
    void propagatesCallerAcrossAsyncCacheLookup() {
        CompletableFuture<String> call =
                app.start(CachedService.class, AsyncCacheManager.class).getAgent();
        app.getBean(AsyncCacheManager.class).lookupResult.complete(null);
        assertThat(call).isCompletedWithValue("research");
    }

    @Aspect
    static class AuditAspect {
        final List<String> methodNames = new CopyOnWriteArrayList<>();

        @Before("execution(* callAsync(..))")
        void recordCall(JoinPoint point) {
            methodNames.add(point.getSignature().getName());
        }
    }

    static class TransactionalService {
        @Transactional
        @RateLimited("1/s")
        public CompletableFuture<String> callAsync() {
            return CompletableFuture.completedFuture("done");
        }
    }

    @Test
    void innerAspectRunsAfterWait() {
        TransactionalService bean = app.start(
                TransactionalService.class,
                TransactionConfiguration.class,
                CountingTransactionManager.class,
                AuditAspect.class);
        bean.callAsync().join();
        CompletableFuture<String> waiter = bean.callAsync();
        app.time.advance(Duration.ofSeconds(1));
        assertThat(waiter).isCompletedWithValue("done");
        assertThat(app.getBean(AuditAspect.class).methodNames).hasSize(2);
    }

    static class RecordingListener implements QuotaListener {
        final List<Boolean> admitted = new CopyOnWriteArrayList<>();

        @Override
        public void onDecision(Decision decision) {
            admitted.add(decision.admitted());
        }
    }

    @Configuration(proxyBeanMethods = false)
    @EnableResilientMethods
    static class ResilienceConfiguration {}

    static class FailingService {
        @Retryable(maxRetries = 5, delay = 0)
        @RateLimited(quota = "q", value = "2/day")
        public void callBlocking() {
            throw new IllegalStateException();
        }

        @Retryable(maxRetries = 5, delay = 0)
        @RateLimited(quota = "q")
        public Mono<Void> callReactive() {
            return Mono.error(new IllegalStateException());
        }

        @Retryable(maxRetries = 3, delay = 0, includes = QuotaExceededException.class)
        @RateLimited("0/day")
        public void callWithRefusalRetry() {}
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void chargesEachAttemptAndStopsRetryingOnRefusal(boolean reactive) {
        FailingService service =
                app.start(FailingService.class, ResilienceConfiguration.class, RecordingListener.class);
        catchRefusal(reactive ? service.callReactive()::block : service::callBlocking);
        assertThat(app.getBean(RecordingListener.class).admitted).containsExactly(true, true, false);
    }

    @Test
    void retriesRefusalWhenExplicitlyIncluded() {
        catchRefusal(
                app.start(FailingService.class, ResilienceConfiguration.class, RecordingListener.class)
                        ::callWithRefusalRetry);
        assertThat(app.getBean(RecordingListener.class).admitted).hasSize(4);
    }

    @Configuration(proxyBeanMethods = false)
    @EnableRetry(proxyTargetClass = true)
    static class SpringRetryConfiguration {}

    static class SpringRetryService {
        @org.springframework.retry.annotation.Retryable(maxAttempts = 6, backoff = @Backoff(1))
        @RateLimited("2/day")
        public String call() {
            throw new IllegalStateException();
        }

        @Recover
        public String recover(QuotaExceededException e) {
            return "recovered";
        }
    }

    @Test
    void springRetryInvokesRecoverMethodOnFirstRefusal() {
        assertThat(app.start(SpringRetryService.class, SpringRetryConfiguration.class, RecordingListener.class)
                        .call())
                .isEqualTo("recovered");
        assertThat(app.getBean(RecordingListener.class).admitted).containsExactly(true, true, false);
    }
}
