package dev.agentquota.aop;

import static dev.agentquota.TestApp.catchRefusal;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.Priority;
import dev.agentquota.TestApp;
import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.annotation.ConcurrencyQuota;
import dev.agentquota.annotation.Cost;
import dev.agentquota.annotation.RateLimited;
import dev.agentquota.aop.expression.ExpressionCompiler;
import dev.agentquota.aop.intercept.ReturnTypeAdapters;
import dev.agentquota.aop.model.MethodDeclaration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Lazy;
import org.springframework.core.PriorityOrdered;
import org.springframework.http.ResponseEntity;
import org.springframework.web.servlet.mvc.method.annotation.SseEmitter;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

@SuppressWarnings({"UnusedMethod", "UnusedVariable"})
class AnnotationValidationTest {
    @RegisterExtension
    final TestApp app = new TestApp()
            .withProperties(
                    "agent-quota.quotas.llm.total.rate=100 tokens/min", "agent-quota.quotas.keyed.per-key.rate=1/min");

    static class UnknownQuota {
        @RateLimited(quota = "lmm")
        public void call() {}
    }

    static class NoLimit {
        @ConcurrencyQuota
        public void call() {}
    }

    @Lazy
    static class LazyBadLimit {
        @RateLimited("60")
        public void call() {}
    }

    static class NegativeConcurrency {
        @ConcurrencyQuota(-1)
        public void call() {}
    }

    static class MaxWaitWithoutUnit {
        @RateLimited(value = "1/s", maxWait = "30")
        public void call() {}
    }

    static class UnresolvedPlaceholder {
        @RateLimited("${missing}")
        public void call() {}
    }

    static class MisspelledVariable {
        @RateLimited(value = "1/s", key = "#tennant")
        public void call(String tenant) {}
    }

    static class MisspelledNestedVariable {
        @RateLimited(value = "1/s", key = "#a.concat(#c)")
        public void call(String a, String b) {}
    }

    record Usage(int tokens) {}

    record Envelope<T>(T content, Map<String, String> headers) {}

    static class MisspelledProperty {
        @RateLimited(value = "1/s", key = "'t' + #request.content.token")
        public void call(Envelope<Usage> request) {}
    }

    static class MisspelledResultMethod {
        @RateLimited(quota = "llm", cost = @Cost(estimate = "1", actual = "#result.token()"))
        public Mono<Usage> call() {
            return Mono.empty();
        }
    }

    static class UnquotedLiteral {
        @AgentPriority(tier = "pro")
        public void call() {}
    }

    static class NoBean {
        @RateLimited(value = "1/s", key = "@keys.of(#p0)")
        public void call(String a) {}
    }

    static class MalformedExpression {
        @RateLimited(value = "1/s", key = "#a +")
        public void call(String a) {}
    }

    static class ResultInEstimate {
        @RateLimited(quota = "llm", cost = @Cost(estimate = "#result"))
        public int call() {
            return 1;
        }
    }

    static class VoidResult {
        @RateLimited(quota = "llm", cost = @Cost(estimate = "1", actual = "#result"))
        public void call() {}
    }

    static class NoCost {
        @RateLimited(quota = "llm")
        public void call() {}
    }

    static class NoKey {
        @RateLimited(quota = "keyed")
        public void call() {}
    }

    static class NoFallback {
        @RateLimited(value = "1/s", fallback = "recover")
        public void call(String a) {}

        void recover(int a) {}
    }

    static class WrongFallback {
        @RateLimited(value = "1/s", fallback = "recover")
        public Mono<String> call() {
            return Mono.empty();
        }

        Mono<Integer> recover() {
            return Mono.empty();
        }
    }

    static class PrivateMethod {
        @RateLimited("1/s")
        private void call() {}
    }

    static class StaticMethod {
        @RateLimited("1/s")
        public static void call() {}
    }

    static class FinalMethod implements Callable<String> {
        @Override
        @RateLimited("1/s")
        public final String call() {
            return "";
        }
    }

    static final class FinalClass {
        @RateLimited("1/s")
        public void call() {}
    }

    static class TwoKeys {
        @RateLimited(value = "1/s", key = "#a")
        @ConcurrencyQuota(value = 1, key = "#b")
        public void call(String a, String b) {}
    }

    static class TwoLimits {
        @RateLimited(quota = "q", value = "1/s")
        public void call() {}

        @RateLimited(quota = "q", value = "2/s")
        public void call(int a) {}
    }

    static class TwoPriorities {
        @AgentPriority(value = Priority.NORMAL, expression = "#p0")
        public void call(String a) {}
    }

    static class BadPriority {
        @AgentPriority(expression = "'urgent'")
        public void call() {}
    }

    static class PlainFuture {
        @ConcurrencyQuota(1)
        public Future<String> call() {
            return null;
        }
    }

    static class LazyStream {
        @ConcurrencyQuota(1)
        public Stream<String> call() {
            return null;
        }
    }

    static class Emitter {
        @ConcurrencyQuota(1)
        public SseEmitter call() {
            return null;
        }
    }

    static class StreamingEntity {
        @ConcurrencyQuota(1)
        public ResponseEntity<Flux<String>> call() {
            return null;
        }
    }

    static class AsyncStreamingEntity {
        @ConcurrencyQuota(1)
        public Mono<ResponseEntity<Flux<String>>> call() {
            return null;
        }
    }

    static class AgentExpression {
        @AgentPriority(agent = "#name")
        public void call(String name) {}
    }

    static class BeanFactoryMethod {
        @Bean
        @RateLimited("1/s")
        public Runnable call() {
            return () -> {};
        }
    }

    static Stream<Arguments> provideInvalidBeans() {
        return Stream.of(
                Arguments.of(UnknownQuota.class, "agent-quota.quotas"),
                Arguments.of(NoLimit.class, "no-limit-call"),
                Arguments.of(LazyBadLimit.class, "60/min"),
                Arguments.of(NegativeConcurrency.class, "total.concurrency"),
                Arguments.of(MaxWaitWithoutUnit.class, "maxWait '30'"),
                Arguments.of(UnresolvedPlaceholder.class, "missing"),
                Arguments.of(MisspelledVariable.class, "no variable #tennant. Use #tenant"),
                Arguments.of(MisspelledNestedVariable.class, "no variable #c"),
                Arguments.of(MisspelledProperty.class, "Usage has no public 'token'"),
                Arguments.of(MisspelledResultMethod.class, "Usage has no public 'token()'"),
                Arguments.of(UnquotedLiteral.class, "plain text as 'text'"),
                Arguments.of(NoBean.class, "no bean named 'keys'"),
                Arguments.of(MalformedExpression.class, "cannot read the expression"),
                Arguments.of(ResultInEstimate.class, "only the 'actual'"),
                Arguments.of(VoidResult.class, "Permit.current()"),
                Arguments.of(NoCost.class, "tokens"),
                Arguments.of(NoKey.class, "key-by"),
                Arguments.of(NoFallback.class, "Add recover(String)"),
                Arguments.of(WrongFallback.class, "Make it return"),
                Arguments.of(PrivateMethod.class, "is private"),
                Arguments.of(StaticMethod.class, "is static"),
                Arguments.of(FinalMethod.class, "is final"),
                Arguments.of(FinalClass.class, "final class"),
                Arguments.of(TwoKeys.class, "its own 'quota'"),
                Arguments.of(TwoLimits.class, "also set at"),
                Arguments.of(TwoPriorities.class, "both a value and an expression"),
                Arguments.of(BadPriority.class, "CRITICAL"),
                Arguments.of(PlainFuture.class, "return a CompletableFuture"),
                Arguments.of(LazyStream.class, "outlives"),
                Arguments.of(Emitter.class, "outlives"),
                Arguments.of(StreamingEntity.class, "outlives"),
                Arguments.of(AsyncStreamingEntity.class, "outlives"),
                Arguments.of(AgentExpression.class, "'agent' is a plain name"),
                Arguments.of(BeanFactoryMethod.class, "pointcut rule"));
    }

    @ParameterizedTest
    @MethodSource("provideInvalidBeans")
    void startupErrorNamesMethodAndFix(Class<?> bean, String expectedMessage) {
        assertThat(app.getStartupFailure(bean)).contains(bean.getSimpleName() + ".call(", expectedMessage);
    }

    static class NonInterfaceMethod implements Runnable {
        @Override
        public void run() {}

        @RateLimited("1/s")
        public void call() {}
    }

    @Test
    void rejectsNonInterfaceMethodWithJdkProxy() {
        assertThat(app.withProperties("spring.aop.proxy-target-class=false")
                        .getStartupFailure(NonInterfaceMethod.class))
                .contains("NonInterfaceMethod.call()", "proxy-target-class=true");
    }

    static class EarlyPostProcessor implements BeanPostProcessor, PriorityOrdered {
        EarlyPostProcessor(NonInterfaceMethod bean) {}

        @Override
        public int getOrder() {
            return 0;
        }
    }

    @Test
    void rejectsBeanCreatedBeforeAutoProxying() {
        app.context.registerBean(EarlyPostProcessor.class, () -> {
            String name = app.context.getBeanNamesForType(NonInterfaceMethod.class)[0];
            app.context.getBeanFactory().registerDependentBean(name, EarlyPostProcessor.class.getName());
            return new EarlyPostProcessor(app.getBean(NonInterfaceMethod.class));
        });
        assertThat(app.getStartupFailure(NonInterfaceMethod.class)).contains("NonInterfaceMethod.call()", "@Lazy");
    }

    static class OtherNamespace {
        static class NonInterfaceMethod {
            @RateLimited("1/s")
            public void call() {}
        }
    }

    @Test
    void rejectsDefaultQuotaNameCollision() {
        assertThat(app.getStartupFailure(NonInterfaceMethod.class, OtherNamespace.NonInterfaceMethod.class))
                .contains("'non-interface-method-call'", "Set 'quota'");
    }

    public static class Event {
        public final String source = "s";

        public boolean isUrgent() {
            return true;
        }
    }

    public static class TenantEvent extends Event {
        public String getTenant() {
            return "t";
        }
    }

    static class ValidMemberReferences {
        @RateLimited(
                value = "1/day",
                key = "#event.source.toUpperCase() + #event.urgent + #event['tenant'] + #any.content.tenant"
                        + " + #any.headers.size() + #names.length + #text.formatted(1, 2).bytes.length")
        public void call(Event event, Envelope<?> any, String[] names, String text) {}
    }

    @Test
    void acceptsExistingAndStaticallyUnknownMembers() {
        ValidMemberReferences bean = app.start(ValidMemberReferences.class);
        Runnable call =
                () -> bean.call(new TenantEvent(), new Envelope<>(new TenantEvent(), Map.of()), new String[3], "%d%d");
        call.run();
        assertThat(catchRefusal(call::run).key()).isEqualTo("Struett032");
    }

    static class ValidService {
        @RateLimited(value = "5000M tokens/day", cost = @Cost(estimate = "3000000000"))
        public Object callWithLargeEstimate() {
            return Stream.empty();
        }

        @RateLimited("1/day")
        public Stream<String> streamResults() {
            return Stream.empty();
        }

        @RateLimited(value = "1/day", key = "#names.?[length() > 1 and #this != #skip][0] + #headers[tenant]")
        public void callWithCollections(List<String> names, String skip, Map<String, String> headers) {}
    }

    @Test
    void acceptsValidDeclarations() {
        ValidService service = app.withProperties(
                        "agent-quota.quotas.valid-service-stream-results.total.concurrency=unlimited")
                .start(ValidService.class);
        assertThat(service.streamResults()).isEmpty();
        catchRefusal(service::streamResults);
        assertThat(service.callWithLargeEstimate()).isInstanceOf(Stream.class);
        catchRefusal(service::callWithLargeEstimate);
        Runnable call = () -> service.callWithCollections(List.of("a", "bb", "cc"), "bb", Map.of("tenant", "!"));
        call.run();
        assertThat(catchRefusal(call::run).key()).isEqualTo("cc!");
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            valid-service-stream-results | execution(* oops(              | cannot read the pointcut
            valid-service-stream-results | execution(* nowhere(..))       | matches no method
            unknown                      | execution(* streamResults(..)) | unknown
            llm                          | execution(* streamResults(..)) | tokens
            """)
    void invalidPointcutRuleErrorNamesProperty(String quota, String pointcut, String expectedMessage) {
        assertThat(app.withProperties(
                                "agent-quota.rules[0].quota=" + quota, "agent-quota.rules[0].pointcut=" + pointcut)
                        .getStartupFailure(ValidService.class))
                .contains("agent-quota.rules[0]", expectedMessage);
    }

    @Test
    void suggestsCompilerFlagWhenParameterNamesAreMissing() throws Exception {
        java.lang.reflect.Method methodWithoutParameterNames = String.class.getMethod("concat", String.class);
        ExpressionCompiler expressionCompiler =
                new ExpressionCompiler(app.context.getBeanFactory(), name -> true, ReturnTypeAdapters::getResultType);
        assertThatThrownBy(() -> expressionCompiler.compile(
                        "#str",
                        ExpressionCompiler.Purpose.VALUE,
                        new MethodDeclaration(String.class, methodWithoutParameterNames, List.of(), List.of(), null),
                        methodWithoutParameterNames))
                .hasMessageContaining("-parameters");
    }
}
