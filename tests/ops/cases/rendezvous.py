from tests.ops.declare import floats, op

DEVICE = "/job:localhost/replica:0/task:0/device:CPU:0"
KEY = {"tensor_name": "x", "send_device": DEVICE, "recv_device": DEVICE, "send_device_incarnation": 1}

CASES = [
    (receive(tensor_type="float32", **KEY), send(floats(2), **KEY))
    for send, receive in [(op.Send, op.Recv), (op._Send, op._Recv), (op._HostSend, op._HostRecv)]
]
